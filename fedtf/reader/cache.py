"""The first source of rows: a split that fits in memory, read file by file as it is needed."""

import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedtf.records.dataset import StoredSplit
from fedtf.records.schema import Rows, Schema


class Table(NamedTuple):
    """`Rows`, as tensors."""

    values: tf.Tensor
    labels: tf.Tensor
    clients: tf.Tensor
    source_rows: tf.Tensor

    def take(self, picks: tf.Tensor, values: Any = None) -> Table:
        """The picked rows. `values` stand in for theirs."""
        values = tf.gather(self.values, picks) if values is None else values
        return Table(values, *(tf.gather(part, picks) for part in self[1:]))


def row_layout(schema: Schema) -> list[tuple[tuple[int, ...], np.dtype]]:
    """The shape and type of one row's entry in each tensor of a `Table`."""
    types = (schema.dtype, "float64" if schema.is_regression else "int32", "int32", "int64")
    return list(zip([(schema.size,), (), (), ()], map(np.dtype, types)))


def held_bytes(schema: Schema) -> int:
    """What one row takes in memory."""
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in row_layout(schema))


class Cache:
    def __init__(self, split: StoredSplit) -> None:
        self._split = split
        self._lock = threading.Lock()
        self._filled = np.zeros(len(split.info.files), bool)
        layout = row_layout(split.dataset.schema)
        self.rows = Rows(*(untouched((split.info.rows, *row), dtype) for row, dtype in layout))
        # The tensors share the arrays' memory, and so see each file as it is filled in.
        self.table = Table(*(tf.experimental.dlpack.from_dlpack(a.__dlpack__()) for a in self.rows))

    def fill(self, files: Iterable[int]) -> None:
        with self._lock:
            wanted = [file for file in dict.fromkeys(files) if not self._filled[file]]
            if len(wanted) == 1:
                self._read(*wanted)
            elif wanted:
                with ThreadPoolExecutor(self._split.files_at_once) as pool:
                    list(pool.map(self._read, wanted))

    def read_each(self, files: list[int]) -> Iterator[Rows]:
        self.fill(files)
        return (Rows(*(part[self._span(file)] for part in self.rows)) for file in files)

    def _read(self, file: int) -> None:
        for whole, part in zip(self.rows, self._split.read(file)):
            whole[self._span(file)] = part
        self._filled[file] = True

    def _span(self, file: int) -> slice:
        return slice(*self._split.file_starts[file : file + 2])


def untouched(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """An array that takes no memory until it is written, aligned as TensorFlow needs."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
