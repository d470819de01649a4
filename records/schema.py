"""What a dataset's rows hold."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SPLITS = ("train", "validation", "test")
_NARROWEST_PICTURE = 16


class Rows(NamedTuple):
    """Rows in memory: one entry of each array for each row."""

    values: np.ndarray  # [rows, size], flat, in the schema's dtype
    labels: np.ndarray  # a class, or a float64 for regression
    clients: np.ndarray
    source_rows: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Schema:
    shape: tuple[int, ...]
    dtype: str
    # None means regression.
    class_names: tuple[str, ...] | None
    # For a table. A categorical column stores positions in its entry of `categories`;
    # a numeric column's entry is empty.
    column_names: tuple[str, ...] | None = None
    categories: tuple[tuple[str, ...], ...] | None = None
    # What a missing value became in each column, if any was filled.
    fills: tuple[float, ...] | None = None
    # Epsilon's layout calls the values `feature`, and stores its two classes as floats.
    values_key: str = "data"
    float_classes: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def row_bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_regression(self) -> bool:
        return self.class_names is None

    @property
    def num_classes(self) -> int:
        return len(self.class_names or ())

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8" and len(self.shape) in (2, 3)

    @property
    def is_series(self) -> bool:
        """Whether rows are `(time, channels)`: two axes, too narrow to be a grey picture."""
        if len(self.shape) != 2 or self.is_image:
            return False
        length, width = self.shape
        return length > width if width < _NARROWEST_PICTURE else length >= 4 * width

    @property
    def channels(self) -> int:
        """How many statistics there are: a table's columns, or the last axis. A plane has one."""
        return 1 if len(self.shape) == 2 and not self.is_series else self.shape[-1]

    @property
    def unit(self) -> float:
        """The stored value that is 1 on the scale of the manifest's mean and deviation."""
        return 255.0 if self.is_image else 1.0
