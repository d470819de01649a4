"""Arrays, data frames and sparse matrices from Python."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fedtf.errors import FedtfError, unknown
from fedtf.frames import column_names
from fedtf.pipelines import limits
from fedtf.pipelines.columns import column_of
from fedtf.pipelines.sources.base import Block, Part, Request, Source, row_places, rows_per_block
from fedtf.pipelines.sources.frames import check_exact, check_label_is_apart, shared_type
from fedtf.pipelines.sources.given import Given, Lent, Saved
from fedtf.records.missing import PRINTED_NA
from fedtf.records.schema import SPLITS


def from_python(arrays: Mapping[str, Any], request: Request) -> Source:
    if "train" not in arrays:
        raise FedtfError('Arrays are given as {"train": (x, y), "test": (x, y)}.')
    for split, pair in arrays.items():
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise FedtfError(f"{split!r} must be a pair of arrays, (x, y).")
    headers = {tuple(map(str, column_names(x))) for x, _ in arrays.values()} - {()}
    if len(headers) > 1:
        raise FedtfError("The splits' data frames must have the same columns, in the same order.")

    # A mapped file may be larger than memory, so its rows must not be picked at random.
    is_mapped = any(isinstance(x, np.memmap) for x, _ in arrays.values())
    in_place = request.files.workers_share_memory and not is_mapped
    give: Any = Lent if in_place else partial(Saved, files=request.files)
    parts, values = [], {}
    for split in (split for split in SPLITS if split in arrays):
        names, (given_x, given_y) = (f"x_{split}", f"y_{split}"), arrays[split]
        rows, labels = map(_as_array, (given_x, given_y), names)
        x, y = map(give, names, (rows, labels))
        check_rows(x, [y])
        check_label_is_apart(given_x, given_y, rows, labels.ravel())
        request.files.used += [x, y]
        step, values[split] = rows_per_block(x.row_bytes), x
        parts.append(Part(split, partial(_read, x, y, step), -(-x.rows // step)))
    return Source(
        parts=parts,
        schema={"column_names": headers.pop()} if headers else {},
        lent=values if in_place else {},
    )


def check_rows(values: Any, columns: Sequence[Any]) -> None:
    """Each has a `name`, a `dtype`, a number of `rows`, and a row's `shape` and `row_bytes`."""
    if values.dtype.kind not in "biuf":
        raise FedtfError(f"{values.name} must hold real numbers. Convert text as csv.")
    if values.dtype.itemsize > 8:
        raise FedtfError(f"{values.name} is {values.dtype}, which TensorFlow lacks. Give float64.")
    for array in (values, *columns):
        if array.row_bytes > limits.ROW_BYTES:
            raise FedtfError(f"{array.name} has rows past the limit of 64 MiB.")
    for column in columns:
        if column.dtype.kind in "cV":
            raise FedtfError(f"{column.name} must hold real numbers or text.")
        if column.rows != values.rows or set(column.shape) - {1}:
            raise FedtfError(
                f"{column.name} must have one value for each of {values.rows:,} rows, and has "
                f"the shape {(column.rows, *column.shape)}. For one-hot labels, take argmax."
            )


def _as_array(given: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(
            given.toarray() if hasattr(given, "toarray") else given, shared_type(given)
        )
    except ValueError:
        raise FedtfError(f"The rows of {name} must all have one shape.") from None
    if np.ma.is_masked(given):
        is_number = array.dtype.kind in "biuf"
        array = np.where(
            given.mask, np.nan if is_number else "", array if is_number else array.astype(str)
        )
    if array.dtype.kind == "U" and isinstance(given, list | tuple):
        array = np.array(given, object)  # Or a NaN among them would be spelt out.
    if array.ndim and array.dtype.hasobject:
        is_text = any(isinstance(cell, str) for cell in array.flat)
        absent = np.asarray(np.frompyfunc(_is_absent, 1, 1)(array), bool)
        cells = np.where(absent, "" if is_text else np.nan, array).tolist()
        array = np.array(cells, str if is_text else None)
    if not array.ndim or array.dtype.hasobject:
        raise FedtfError(f"{name} must be an array of rows, of numbers or text.")
    if column_names(given) and array.dtype.kind == "f":
        check_exact(given, array)
    return array


def _is_absent(cell: object) -> bool:
    return cell is None or (not isinstance(cell, str) and str(cell) in PRINTED_NA)


def _read(x: Given, y: Given, step: int, piece: int) -> Iterator[Block]:
    first = piece * step
    labels = column_of(y.between(first, first + step).ravel())
    yield Block(x.between(first, first + step), labels, row_places(x.name, first))
