"""NumPy's .npz files."""

import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import column_of
from fedtf.pipelines.sources.arrays import check_rows
from fedtf.pipelines.sources.base import Block, Part, Request, Source, row_places, rows_per_block
from fedtf.pipelines.sources.files import SourceFile, matching
from fedtf.records.schema import SPLITS

_SPLIT_WORDS = {"train": "train", "validation": "val|valid|validation", "test": "test"}
_VALUES, _LABELS = "x|data|images?|features|arr_0", "y|labels?|targets?|arr_1"


def npz(request: Request) -> Source:
    if request.location is None:
        raise FedtfError("npz needs --source: a file with x_train and y_train, or x and y.")
    parts = []
    for split, location in (("train", request.location), ("test", request.test_location)):
        if location:
            listing = request.files.list(location)
            listing = matching(listing, r"\.npz$") if len(listing) > 1 else listing
            if len(listing) != 1:
                raise FedtfError(f"{location} has {len(listing)} .npz files. Name one.")
            parts += npz_parts(request, request.files.use(listing[0]), split)
    return Source(parts=parts)


def npz_parts(request: Request, file: SourceFile, unmarked_split: str) -> list[Part]:
    """Arrays are named as `x_train`, `train_images` or, in a file of one split, `x`."""
    with _opened(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]

    def member(role: str, split: str | None) -> str | None:
        word = _SPLIT_WORDS.get(split or "")
        pattern = f"({role})_?({word})|({word})_?({role})" if word else role
        return next((name for name in names if re.fullmatch(pattern, name, re.I)), None)

    parts = []
    label_role = re.escape(request.values.label) if request.values.label else _LABELS
    marked: list[str | None] = [split for split in SPLITS if member(_VALUES, split)]
    for split in marked or [None]:
        x, y = member(_VALUES, split), member(label_role, split)
        if not (x and y):
            raise FedtfError(
                f"{file} needs arrays named x_train and y_train, or x and y; --label names another "
                f"array of labels. It has: {', '.join(names)}."
            )
        found = {key: member(re.escape(key), split) for key in request.owner_columns}
        keys = {key: name for key, name in found.items() if name}
        parts.append(Part(split or unmarked_split, partial(_read, file, x, y, keys)))
    return parts


@contextmanager
def _opened(file: SourceFile) -> Iterator[zipfile.ZipFile]:
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        yield archive


def _read(file: SourceFile, x: str, y: str, keys: dict[str, str], _: int) -> Iterator[Block]:
    with _opened(file) as archive:
        values, *others = (
            _Array(archive.open(f"{name}.npy"), f"{name} in {file}")
            for name in (x, y, *keys.values())
        )
        check_rows(values, others)
        step = rows_per_block(values.row_bytes)
        for first in range(0, values.rows, step):
            labels, *columns = (column_of(other.take(step).ravel()) for other in others)
            place = row_places(values.name, first)
            yield Block(values.take(step), labels, place, dict(zip(keys, columns)))


class _Array:
    """Reads a .npy stream a few rows at a time."""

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
