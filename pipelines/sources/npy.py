"""NumPy's .npy format, read as a stream."""

import math
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from fedtf.errors import FedtfError


class NpyStream:
    """Gives a few rows at a time."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name, self._stream, self._taken = name, stream, 0
        try:
            is_short = npy.read_magic(stream) == (1, 0)
            header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            (self.rows, *self.shape), self._by_column, self.dtype = header(stream)
        except ValueError as error:
            raise FedtfError(f"{name} is not an array of rows: {error}.") from None
        if self.dtype.hasobject:
            raise FedtfError(f"{name} is pickled, and we run no code. Save numbers or strings.")
        self.row_bytes = math.prod(self.shape) * self.dtype.itemsize

    def take(self, rows: int) -> np.ndarray:
        first, rows = self._taken, min(rows, self.rows - self._taken)
        self._taken += rows
        return self._whole[first : first + rows] if self._by_column else self._next(rows, "C")

    @cached_property
    def _whole(self) -> np.ndarray:
        return self._next(self.rows, "F")

    def _next(self, rows: int, order: Any) -> np.ndarray:
        content = self._stream.read(rows * self.row_bytes)
        if len(content) < rows * self.row_bytes:
            raise FedtfError(f"{self.name} ends before the {self.rows:,} rows of its header.")
        return np.ndarray((rows, *self.shape), self.dtype, content, order=order)
