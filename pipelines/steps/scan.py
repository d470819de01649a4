"""Checks a block of rows, stages its values, and reports the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines import columns, limits
from fedtf.pipelines.columns import Coded, Column
from fedtf.pipelines.options import Values
from fedtf.pipelines.planning.pool import FILE_KEY
from fedtf.pipelines.sources.base import Block, Source
from fedtf.pipelines.sources.table import inexact
from fedtf.pipelines.spellings import na_words
from fedtf.pipelines.steps.fingerprints import fingerprints
from fedtf.records import storage

# A block's part, piece, and place in the piece. In this order blocks follow the source's.
BlockId = tuple[int, int, int]

# TensorFlow cannot decode these types from raw bytes.
_WIDENED = {"bool": "uint8", "uint32": "int64", "uint64": "int64"}


@dataclass(frozen=True, kw_only=True)
class Scanned:
    """All about a block but its values. Columns hold the kept rows only."""

    id: BlockId
    split: str
    data_rows: int
    kept: np.ndarray | None  # the rows' places in the block, unless all were kept
    source_rows: np.ndarray | None
    labels: Column
    keys: dict[str, Column]
    fingerprints: np.ndarray | None
    shape: tuple[int, ...]
    dtype: str
    first_index: int | None
    categories: dict[int, tuple[str, ...]]
    gaps: int  # missing values, still to be filled
    large_column: str | None  # one whose integers float64 would round


def staged_path(scratch: Path, block: BlockId) -> Path:
    return scratch / "block-{}-{}-{}".format(*block)


def read_staged(scratch: Path, block: BlockId, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    content = staged_path(scratch, block).read_bytes()
    return np.frombuffer(content, dtype).reshape(-1, math.prod(shape))


@dataclass(frozen=True)
class Scanner:
    source: Source
    values: Values
    key_columns: tuple[str, ...]
    owner_columns: tuple[str, ...]  # Those of them that name a client or a group.
    compares_rows: bool
    scratch: Path

    def scan(self, part: int, piece: int) -> Iterator[Scanned]:
        for index, block in enumerate(self.source.parts[part].read(piece)):
            if len(block.values):
                yield self._stage((part, piece, index), self._with_na_missing(block))

    def _with_na_missing(self, block: Block) -> Block:
        if self.values.na != "missing":
            return block
        words = na_words(self.source.from_text, self.values.letter_case)

        def cleared(column: Column) -> Column:
            return column.without(words) if isinstance(column, Coded) else column

        values, categories = block.values.copy() if block.categories else block.values, {}
        for at, names in block.categories.items():
            coded = Coded.of_floats(names, values[:, at]).without(words)
            categories[at], values[:, at] = coded.names, coded.as_floats()
        keys = {name: cleared(key) for name, key in block.keys.items()}
        labels = cleared(block.labels)
        return replace(block, values=values, labels=labels, keys=keys, categories=categories)

    def _stage(self, block_id: BlockId, block: Block) -> Scanned:
        shape = self._shape(block)
        values = block.values.reshape(len(block.values), -1)
        labels = self._labels(block)
        keys = {name: self._key(name, block, shape) for name in self.key_columns}
        kept, gaps = self._deal_with_gaps(block, values, labels, keys)
        large = block.large_integers
        if kept is not None:
            values, labels = values[kept], labels[kept]
            keys = {name: key[kept] for name, key in keys.items()}
            large = {column: exact[kept] for column, exact in large.items()}
        large_column = self._column_name(min(large), block) if large else None
        if large:
            if narrowest(values) != np.int64:
                raise inexact(block.place(0), str(large_column))
            values = values.astype(np.int64)
            values[:, list(large)] = np.transpose(list(large.values()))
        else:
            values = self._typed(values, block, gaps)
        if not self.source.lent:
            storage.write(staged_path(self.scratch, block_id), np.ascontiguousarray(values).ravel())
        return Scanned(
            id=block_id,
            split=self.source.parts[block_id[0]].split,
            data_rows=len(block.values),
            kept=kept,
            source_rows=block.source_rows,
            labels=labels,
            keys=keys,
            fingerprints=fingerprints(values, block) if self.compares_rows else None,
            shape=shape,
            dtype=values.dtype.name,
            first_index=block.first_index,
            categories=block.categories,
            gaps=gaps,
            large_column=large_column,
        )

    def _shape(self, block: Block) -> tuple[int, ...]:
        found = block.values.shape[1:] or (1,)
        shape: tuple[int, ...] = self.source.schema.get("shape", found)
        if math.prod(shape) != math.prod(found) or not math.prod(found):
            raise FedtfError(f"{block.place(0)}: rows of the shape {found} do not fit.")
        if len(shape) == 1 and shape[0] > limits.COLUMNS + 1:
            raise FedtfError(f"{block.place(0)}: past the limit of {limits.COLUMNS:,} columns.")
        return shape

    def _labels(self, block: Block) -> Column:
        labels, names = block.labels, self.source.schema.get("class_names")
        if isinstance(labels, Coded):
            return labels
        wrong, cause = np.isinf(labels), "is not finite"
        if names:
            if names == ("-1", "1"):
                labels = np.where(labels == -1, 0, labels)
            wrong = ~np.isin(labels, np.arange(len(names))) & ~np.isnan(labels)
            cause = f"is not one of the {len(names)} classes. Is this the right file"
        for row in np.flatnonzero(wrong)[:1]:
            raise FedtfError(f"{block.place(row)}: the label {labels[row]:g} {cause}.")
        return labels.copy()  # A view would keep the whole block alive.

    def _key(self, name: str, block: Block, shape: tuple[int, ...]) -> Column:
        if name in block.keys:
            return block.keys[name]
        if name == FILE_KEY:
            if block.files is None:
                raise FedtfError("per_file takes the files of csv or libsvm.")
            return block.files
        if len(shape) != 1:
            raise FedtfError(f"There is no column {name!r}: these rows are not a table.")
        if block.first_index is not None and name.isdecimal():
            at = int(name) - block.first_index  # A sparse block ends at its own highest index.
            found = 0 <= at < shape[0]
            return block.values[:, at].copy() if found else np.zeros(len(block.values))
        schema = self.source.schema
        at = columns.find(
            name, schema.get("column_names") or list(map(str, range(*shape))), "column"
        )
        column = block.values.reshape(-1, *shape)[:, at]
        names = block.categories.get(at) or ("categories" in schema and schema["categories"][at])
        return Coded.of_floats(names, column) if names else column.copy()

    def _deal_with_gaps(
        self, block: Block, values: np.ndarray, labels: Column, keys: dict[str, Column]
    ) -> tuple[np.ndarray | None, int]:
        """Returns the rows to keep, or None for all, and how many values are left to fill."""
        policy = self.values.missing or self.source.missing
        gaps = {"the label": columns.gaps(labels)}
        owners = {n: k for n, k in keys.items() if n in self.owner_columns or isinstance(k, Coded)}
        gaps |= {f"column {name!r}": columns.gaps(key) for name, key in owners.items()}
        unfillable, to_fill = {name for name, gap in gaps.items() if gap.any()}, 0
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            for row, column in np.argwhere(np.isinf(values))[:1]:
                name = self._column_name(column, block)
                raise FedtfError(f"{block.place(row)}: column {name!r} is infinite. Correct it.")
            absent = np.isnan(values)
            if policy == "mean":
                to_fill = int(absent.sum())
            else:
                name = self._column_name(np.argmax(absent) % values.shape[1], block)
                gaps[f"column {name!r}"] = absent.any(1) | gaps.get(f"column {name!r}", False)
        incomplete = np.any(list(gaps.values()), axis=0)
        if not incomplete.any():
            return None, to_fill
        if policy == "drop":
            return np.flatnonzero(~incomplete), 0
        row = int(incomplete.argmax())
        what = next(name for name, gap in gaps.items() if gap[row])
        cure = ", or remove the row" if what in unfillable else " or --missing mean"
        raise FedtfError(f"{block.place(row)}: {what} is missing. Pass --missing drop{cure}.")

    def _typed(self, values: np.ndarray, block: Block, gaps: int) -> np.ndarray:
        """The values in the type that they are staged in."""
        dtype: Any = _WIDENED.get(values.dtype.name, values.dtype.name)
        if self.values.dtype:
            dtype = self.values.dtype
        elif "dtype" in self.source.schema and not gaps:
            dtype = self.source.schema["dtype"]
        elif self.source.from_text:
            dtype = narrowest(values)
        if values.dtype == dtype:
            return values
        with np.errstate(over="ignore", invalid="ignore"):
            typed = values.astype(dtype if np.dtype(dtype).itemsize <= 8 else np.float64)
        if self.values.dtype or not self.source.from_text:
            lost = np.isinf(typed) if self.values.dtype else (typed != values) & (values == values)
            if lost.any():
                row, column = np.argwhere(lost)[0]
                place = block.place(row) if len(values) == len(block.values) else block.place(0)
                raise FedtfError(f"{place}: {typed.dtype} cannot hold {values[row, column]}.")
        return typed

    def _column_name(self, column: Any, block: Block) -> str:
        names = self.source.schema.get("column_names")
        return str(names[column] if names else column + (block.first_index or 0))


def narrowest(values: np.ndarray) -> np.dtype:
    """The smallest type that holds all these floats exactly."""
    with np.errstate(over="ignore", invalid="ignore"):
        for dtype in map(np.dtype, ("uint8", "int16", "int32", "int64", "float32")):
            # The first row rules most types out, for next to nothing.
            tried = (values[:1], values)
            if all(np.array_equal(v.astype(dtype), v, equal_nan=dtype.kind == "f") for v in tried):
                return dtype
    return np.dtype(np.float64)
