"""The partitioners that describe real owners: every row stays with its own, in every split."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines import columns
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.options import user_array
from fedtf.pipelines.planning.pool import Pool
from fedtf.records.schema import SPLITS


class Owners:
    def owners(self, pool: Pool) -> Coded:
        """The owner of each row of the pool."""
        raise NotImplementedError


@dataclass(frozen=True)
class ByColumn(Owners):
    """The rows that share a value."""

    name: str

    def owners(self, pool: Pool) -> Coded:
        return columns.compact(pool.keys[self.name])


@dataclass(frozen=True)
class ByFile(Owners):
    """The rows that the user's arrays give each client: one entry for each row of the source."""

    path: Any
    test: Any = None
    validation: Any = None

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if given is not None:
                object.__setattr__(self, name, user_array(given, "The owners"))

    def owners(self, pool: Pool) -> Coded:
        parts = []
        for split, option in zip(SPLITS, ("path", "validation", "test")):
            given, rows = getattr(self, option), pool.data_rows.get(split, 0)
            if given is None and not rows:
                continue
            if given is None:
                raise FedtfError(f"The source has a {split} split. Add {option}=FILE, its owners.")
            kept = pool.rows[pool.origin == SPLITS.index(split)]
            if len(given) not in (rows, len(kept)):
                raise FedtfError(
                    f"{option}= gives {len(given):,} owners, and the source's {split} split has "
                    f"{rows:,} rows."
                )
            part = columns.column_of(given[kept] if len(given) == rows else given)
            if columns.gaps(part).any() or not (isinstance(part, Coded) or _are_ids(part)):
                raise FedtfError(f"{option}= must hold names, or whole numbers from 0 up.")
            parts.append(part)
        return columns.as_ids(columns.join(parts))


def _are_ids(numbers: np.ndarray) -> bool:
    return bool(np.isfinite(numbers).all() and columns.is_whole(numbers) and (numbers >= 0).all())
