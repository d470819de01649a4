"""What every source is given, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fedtf.pipelines.columns import Coded, Column
from fedtf.pipelines.options import Values
from fedtf.pipelines.sources.files import Files

# How much of a source is parsed at a time. It never depends on the number of workers.
BLOCK_BYTES = 8 * 2**20
# A trial run may take this many of its training rows as its test split too.
TRIAL_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class Request:
    name: str
    location: str | None
    test_location: str | None
    values: Values
    # The columns that name a row's client or group.
    owner_columns: tuple[str, ...]
    key_columns: tuple[str, ...]  # Those, and any other that the partitioner reads.
    # Whether the user holds a test split out, so that the source need not bring one.
    holds_test_out: bool
    files: Files


@dataclass(frozen=True)
class Block:
    """Consecutive data rows of one file, or of a few short ones. A missing value is NaN."""

    values: np.ndarray  # [rows, *shape]
    labels: Column
    # Names a row's place in the file, for a message.
    place: Callable[[int], str]
    # Columns beside the values, by the name that the user gave.
    keys: dict[str, Column] = field(default_factory=dict)
    # The names behind the codes in each text column, by position.
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)
    # Whole numbers too large for the float64 `values` to hold exactly, by column.
    large_integers: dict[int, np.ndarray] = field(default_factory=dict)
    # For sparse rows, the index of the first column. Blocks are padded to one width later.
    first_index: int | None = None
    # For rows of text, the name of each one's file.
    files: Coded | None = None
    # For rows that were converted before, their places in the first source.
    source_rows: np.ndarray | None = None


class Part(NamedTuple):
    """Rows of one split, in `pieces` that workers can read independently."""

    split: str
    read: Callable[[int], Iterator[Block]]
    pieces: int = 1


@dataclass(frozen=True, kw_only=True)
class Source:
    parts: list[Part]
    # The fields of the `Schema` that are known before the scan. With `class_names`, the labels
    # are positions in them.
    schema: dict[str, Any] = field(default_factory=dict)
    # Whether values were text, and may take the smallest type that holds them exactly.
    from_text: bool = False
    # What to do with a missing value, unless the user says.
    missing: str = "error"
    task: str | None = None  # Likewise. With neither, the labels decide.
    # Text columns that the user has vouched for, and that may have mostly unique values.
    vouched: frozenset[int] = frozenset()
    is_label_vouched: bool = False
    # How many held-out rows may also be training rows before a merged file is suspected.
    # With None the splits are trusted, and not compared.
    most_shared: int | None = None
    pools_files: bool = False  # Whether the training rows are those of several of the user's files.
    notes: tuple[str, ...] = ()
    recipe: dict[str, Any] = field(default_factory=dict)  # What still holds of an earlier one.
    needs_tensorflow: bool = False
    # Each split's values, if workers can `take` any rows of them. They are then never staged.
    lent: dict[str, Any] = field(default_factory=dict)


def numbered_classes(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def rows_per_block(row_bytes: int) -> int:
    return max(1, BLOCK_BYTES // max(row_bytes, 1))


def batched_by_size[Item](sized: Iterable[tuple[Item, int]], least: int) -> Iterator[list[Item]]:
    """Consecutive items, until their sizes add up to `least`."""
    batch, total = [], 0
    for item, size in sized:
        batch.append(item)
        total += size
        if total >= least:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def row_places(file: object, first: int) -> Callable[[int], str]:
    return lambda row: f"{file}, row {first + row:,}"
