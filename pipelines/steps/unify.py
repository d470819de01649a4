"""Joins what the scan found, block by block, into one pool of rows and one schema."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines import columns, limits, spellings
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.options import Values
from fedtf.pipelines.planning.pool import FILE_KEY, Pool
from fedtf.pipelines.sources.base import Source
from fedtf.pipelines.sources.numbers import may_be_number
from fedtf.pipelines.sources.table import inexact
from fedtf.pipelines.steps.scan import BlockId, Scanned, narrowest, read_staged
from fedtf.records.schema import SPLITS, Schema

_AMOUNT = re.compile(r"[-(]?[$€£¥₹][-\d.,\s]+\)?|[-\d.,\s]+[%$€£¥₹]")
# Without a space, most letters make a code, such as 5A or 320d.
_UNIT = r"[kmµ]?g|[kcm]m|lbs?|m[lL]|[KMG]B|cc|min|°[CF]|[^\W\d]+/[^\W\d]+"
_MEASURE = re.compile(rf"[-+]?\.?\d[\d.,]*(?:\s+(\D+)|({_UNIT}))")
_TELLING_MEASURES = 10  # Fewer, such as terms of 36 and 60 months, serve well as categories.
_BLANK = re.compile(r"\.[.a-z]?|[-–—]+")  # As Stata and people mark a missing number.
# Fewer labels than this say too little about what they are.
_TELLING_CLASSES = 20


def pool_of(blocks: Sequence[Scanned], source: Source, values: Values) -> Pool:
    data_rows: dict[str, int] = {}
    rows = []
    for block in blocks:
        first = data_rows.get(block.split, 0)
        kept = np.arange(block.data_rows) if block.kept is None else block.kept
        rows.append(first + kept if block.source_rows is None else block.source_rows[kept])
        data_rows[block.split] = first + block.data_rows
    for part in source.parts:
        if part.split not in data_rows:
            raise FedtfError(f"The source's {part.split} split has no rows. Is it complete?")
    sizes = list(map(len, rows))
    if not sum(sizes):
        raise FedtfError(
            "Every row has a missing value. Pass --missing mean or, for csv, name the emptiest "
            "columns in --drop."
        )
    labels, class_names = _labels(_joined("The label", [b.labels for b in blocks]), source, values)
    keys = {
        key: _joined(f"Column {key!r}", [b.keys[key] for b in blocks]) for key in blocks[0].keys
    }
    for name, key in keys.items():
        if name == FILE_KEY:
            continue
        if isinstance(key, Coded):
            _check_names(f"Column {name!r}", key.names, source, values)
        if (indexes := _indexes(blocks)) and not (name.isdecimal() and int(name) in indexes):
            raise FedtfError(
                f"There is no column {name!r}. Give a LIBSVM index, from {indexes[0]} to "
                f"{indexes[-1]}."
            )
    prints = [block.fingerprints for block in blocks if block.fingerprints is not None]
    return Pool(
        origin=np.repeat(np.array([SPLITS.index(block.split) for block in blocks], np.int8), sizes),
        rows=np.concatenate(rows),
        labels=labels,
        class_names=class_names,
        keys=keys,
        data_rows=data_rows,
        was_converted=blocks[0].source_rows is not None,
        fingerprints=np.concatenate(prints) if prints else None,
        most_shared=source.most_shared or 0,
    )


def _joined(what: str, parts: list[columns.Column]) -> columns.Column:
    joined = columns.join(parts)
    is_mixed = len({isinstance(part, Coded) for part in parts}) > 1
    names = joined.names if isinstance(joined, Coded) and is_mixed else ()
    if len(set(map(spellings.folded, names))) < len(names):
        raise FedtfError(f"{what} is numbers in one split and text in another. Give one type.")
    return joined


def _labels(
    labels: columns.Column, source: Source, values: Values
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    task = values.task or source.task
    if isinstance(labels, Coded):
        if task == "regression":
            raise FedtfError(f"Regression needs numbers, and one label is {labels.names[-1]!r}.")
        if source.from_text and not (task or source.is_label_vouched):
            _check_are_not_numbers("The label", labels.names, "pass --task classification")
        _check_names("The label", labels.names, source, values)
    elif task == "regression" or not (task or columns.is_whole(labels)):
        return labels.astype(np.float64), None
    elif "class_names" in source.schema:
        return labels.astype(np.int32), source.schema["class_names"]
    elif source.from_text and np.abs(labels).max() >= 2**53:
        raise FedtfError("The labels are too large to tell apart. Name them in --categorical.")
    coded = columns.as_ids(labels)
    if len(coded.names) > limits.CLASSES:
        raise FedtfError(
            f"The label has {len(coded.names):,} values, past the limit of {limits.CLASSES:,} "
            "classes. If it is a quantity, pass --task regression."
        )
    if not (task or isinstance(labels, Coded)):
        _check_are_no_quantity(labels, len(coded.names))
    return coded.codes, coded.names


def _check_are_no_quantity(labels: np.ndarray, classes: int) -> None:
    is_scattered = float(labels.max()) - float(labels.min()) >= 2 * classes
    if is_scattered and classes > max(len(labels) / 2, _TELLING_CLASSES):
        raise FedtfError(
            f"The label has {classes:,} different whole numbers in {len(labels):,} rows, like a "
            "quantity. Pass --task regression, or classification if they are classes."
        )


def schema_of(blocks: Sequence[Scanned], source: Source, values: Values, pool: Pool) -> Schema:
    shape = blocks[0].shape
    if indexes := _indexes(blocks):
        shape = (len(indexes),)
    elif other := next((block for block in blocks if block.shape != shape), None):
        raise FedtfError(
            f"Rows have the shape {shape}, but {other.shape} in the {other.split} split."
        )
    types = [np.dtype(block.dtype) for block in blocks]
    if len(shape) > 1 and np.dtype("uint8") in types and any(t.kind == "f" for t in types):
        raise FedtfError(
            "The images are uint8 in one split and floats in another, so one may be scaled "
            "already. Give them all in one type."
        )
    known = {"shape": shape, **source.schema, "class_names": pool.class_names}
    if blocks[0].categories:
        known["categories"] = _categories(blocks, source, values)
        types.append(narrowest(np.array([float(max(map(len, known["categories"])))])))
    if any(block.gaps for block in blocks):
        types.append(np.dtype(np.float64 if source.from_text else np.float32))
        known.pop("dtype", None)
    dtype = np.result_type(*types)
    for block in blocks:
        if block.large_column and dtype != np.int64:
            raise inexact("The source", block.large_column)
    return Schema(**{**known, "dtype": values.dtype or known.get("dtype", dtype.name)})


def _indexes(blocks: Sequence[Scanned]) -> range:
    """Of the columns, if rows are sparse. They count from 1, unless any row has an index 0."""
    spans = [
        (b.first_index, b.first_index + b.shape[0]) for b in blocks if b.first_index is not None
    ]
    return range(min(spans)[0], max(end for _, end in spans)) if spans else range(0)


def _categories(
    blocks: Sequence[Scanned], source: Source, values: Values
) -> tuple[tuple[str, ...], ...]:
    found, rows = [], sum(block.data_rows for block in blocks)
    for at, column in enumerate(source.schema["column_names"]):
        names = {name for block in blocks for name in block.categories.get(at, ())}
        if names and at not in source.vouched:
            _check_are_categories(column, names, rows)
        found.append(columns.sorted_names(names))
        _check_names(f"Column {column!r}", found[-1], source, values)
    return tuple(found)


def _check_are_categories(column: str, names: set[str], rows: int) -> None:
    if all(map(_AMOUNT.fullmatch, names)) or _are_measures(names):
        example = min(filter(_MEASURE.fullmatch, names), default=min(names))
        raise FedtfError(
            f"Column {column!r} has amounts with a unit, such as {example!r}. Save them as "
            "plain numbers, or name it in --categorical or --drop."
        )
    _check_are_not_numbers(f"Column {column!r}", names, "name it in --categorical or --drop")
    if len(names) > max(rows / 2, min(rows - 1, 9), 4):
        raise FedtfError(
            f"Column {column!r} has {len(names):,} different values in {rows:,} rows, like "
            "names, dates or identifiers. Name it in --drop, or in --categorical to keep it."
        )


def _are_measures(names: set[str]) -> bool:
    """Whether most are numbers with one unit. The rest may say that there is none."""
    units = Counter(found[1] or found[2] for found in map(_MEASURE.fullmatch, names) if found)
    return max(units.values(), default=0) > max(len(names) / 2, _TELLING_MEASURES)


def _check_are_not_numbers(what: str, names: Collection[str], remedy: str) -> None:
    """A word such as "-" or "<5" may fill most cells of a column of numbers."""
    words = [name for name in names if not may_be_number(name)]
    least = 1 if all(map(_BLANK.fullmatch, words)) else 3
    if words and len(names) - len(words) >= max(len(words), least):
        raise FedtfError(
            f"{what} has {min(words)[:40]!r} among numbers. Correct those cells, empty them if "
            f"they are missing, or {remedy}."
        )


def _check_names(what: str, names: Sequence[str], source: Source, values: Values) -> None:
    doubtful = spellings.na_words(source.from_text, values.letter_case).intersection(names)
    if doubtful and not values.na:
        raise FedtfError(
            f"{what} has {min(doubtful)!r}. Pass --na missing if that means a missing value, or "
            "--na keep if it is a name."
        )
    if source.from_text:
        spellings.check_spellings(what, names, values.letter_case)


@dataclass(frozen=True)
class Staged:
    """A staged block, and what turns its values into the schema's."""

    id: BlockId
    dtype: str
    shape: tuple[int, ...]
    left_margin: int
    # For each text column, the schema's code for each of the block's own.
    codes: dict[int, np.ndarray]
    has_gaps: bool

    def read(self, scratch: Path) -> np.ndarray:
        return read_staged(scratch, self.id, self.dtype, self.shape)

    def finished(self, own: np.ndarray, schema: Schema) -> np.ndarray:
        """Some of the block's rows as the schema's values. It may change them in place."""
        values = own.astype(schema.dtype, copy=False)
        for at, codes in self.codes.items():
            # `fmin` makes a missing value the last code, which keeps it missing.
            places = np.fmin(own[:, at], np.float64(len(codes))).astype(np.intp)
            values[:, at] = np.append(codes, np.nan)[places]
        if values.shape[1] < schema.size:
            right_margin = schema.size - self.left_margin - values.shape[1]
            values = np.pad(values, [(0, 0), (self.left_margin, right_margin)])
        return filled(values, schema) if self.has_gaps else values


def filled(values: np.ndarray, schema: Schema) -> np.ndarray:
    """In place, once the schema has learnt what missing values become."""
    if schema.fills:
        np.copyto(values, schema.fills, where=np.isnan(values), casting="same_kind")
    return values


def staged_blocks(blocks: Sequence[Scanned], schema: Schema) -> list[Staged]:
    within = [columns.numbered(names) for names in schema.categories or ()]
    first = _indexes(blocks).start
    return [
        Staged(
            block.id,
            block.dtype,
            block.shape,
            (block.first_index or 0) - first,
            {at: columns.positions(names, within[at]) for at, names in block.categories.items()},
            bool(block.gaps),
        )
        for block in blocks
    ]
