"""What the user asks of a conversion, checked before any file is opened."""

import hashlib
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedtf.errors import FedtfError, unknown, whole_number
from fedtf.records import storage

Names = str | Sequence[str | int]
UserArray = storage.Location | ArrayLike

CHOICES = {
    "task": ("classification", "regression"),
    "dtype": ("float32",),
    "missing": ("error", "drop", "mean"),
    "decimal": ("point", "comma"),
    "letter_case": ("keep", "fold"),
    "na": ("missing", "keep"),
    "overlap": ("drop", "keep"),
}


def _check_choices(options: object) -> None:
    for name, value in vars(options).items():
        if name in CHOICES and value not in (None, *CHOICES[name]):
            raise unknown(flag(name), value, CHOICES[name])


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def name_list(given: Names | None) -> tuple[str, ...]:
    """Names from `"a,b"` or from a list."""
    parts = given.split(",") if isinstance(given, str) else np.ravel([] if given is None else given)
    return tuple(name for part in parts if (name := str(part).strip()))


def recorded(value: object) -> Any:
    """An option as the manifest's recipe holds it: arrays by their checksums."""
    if isinstance(value, np.ndarray):
        return "sha256:" + hashlib.sha256(np.ascontiguousarray(value).tobytes()).hexdigest()
    return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which rows are used, and in which split."""

    classes: tuple[str, ...] = ()
    rows: np.ndarray | None = None
    validation_rows: np.ndarray | None = None
    test_rows: np.ndarray | None = None
    overlap: str | None = None
    test: float | None = None
    validation: float | None = None
    group: str | None = None
    limit: int | None = None
    test_limit: int | None = None
    balanced: bool = False

    def __post_init__(self) -> None:
        _check_choices(self)
        for name in ("test", "validation"):
            size = getattr(self, name)
            is_count = isinstance(size, numbers.Integral) and not isinstance(size, bool)
            is_fraction = isinstance(size, numbers.Real) and 0 <= float(size) < 1
            if not (size is None or is_fraction or (is_count and size > 0)):
                raise FedtfError(
                    f"--{name} takes a number of rows, or a fraction below 1, not {size!r}."
                )
            if size and getattr(self, f"{name}_rows") is not None:
                raise FedtfError(f"Give --{name} or --{name}-rows, not both.")
        for name in ("limit", "test_limit"):
            if getattr(self, name) is not None:
                whole_number(flag(name), getattr(self, name), 1)
        if self.balanced and not (self.limit or self.test_limit):
            raise FedtfError("--balanced needs --limit or --test-limit.")


@dataclass(frozen=True, kw_only=True)
class Values:
    """How the source's cells become values and labels."""

    label: str | None = None
    task: str | None = None
    dtype: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    missing: str | None = None
    decimal: str | None = None
    letter_case: str | None = None
    na: str | None = None

    def __post_init__(self) -> None:
        _check_choices(self)
