"""Columns of labels and keys: numbers, or text held as codes."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fedtf.errors import unknown


@dataclass(frozen=True)
class Coded:
    """Text as positions in `names`. A missing value is -1."""

    names: tuple[str, ...]
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> Coded:
        return Coded(self.names, self.codes[rows])

    @staticmethod
    def of_floats(names: tuple[str, ...], values: np.ndarray) -> Coded:
        return Coded(names, np.nan_to_num(values, nan=-1).astype(np.int32))

    def as_floats(self) -> np.ndarray:
        """As a block's values hold it, with NaN where it is missing."""
        return np.where(self.codes < 0, np.nan, self.codes)

    def without(self, unwanted: Container[str]) -> Coded:
        """With these names as missing values."""
        within = numbered(name for name in self.names if name not in unwanted)
        codes = np.array([*(within.get(name, -1) for name in self.names), -1], np.int32)
        return Coded(tuple(within), codes[self.codes])


Column = np.ndarray | Coded


def column_of(array: np.ndarray) -> Column:
    """A user's array as a column: numbers stay numbers, and anything else is text."""
    if array.dtype.kind in "biuf":
        return array.astype(np.int64) if array.dtype.kind == "b" else array
    distinct, codes = np.unique(array, return_inverse=True)
    if array.dtype.kind in "SO":
        names = [name.decode(errors="backslashreplace") for name in distinct.tolist()]
    else:
        names = distinct.astype(str).tolist()
    return Coded(tuple(names), codes).without(("", "NaT") if array.dtype.kind in "mM" else ("",))


def gaps(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Coded) else np.isnan(column)


def sorted_names(names: Iterable[str]) -> tuple[str, ...]:
    """In alphabetical order, or in numerical order if all are numbers."""
    ordered = sorted(set(names))
    try:
        return tuple(sorted(ordered, key=float))
    except ValueError:
        return tuple(ordered)


def positions(names: Iterable[str], within: dict[str, int]) -> np.ndarray:
    return np.array([within[name] for name in names], np.int32)


def numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: place for place, name in enumerate(names)}


def join(parts: Sequence[Column]) -> Column:
    """The parts end to end. Text is coded by the sorted names that occur in any of them."""
    if not any(isinstance(part, Coded) for part in parts):
        return np.concatenate([part for part in parts if not isinstance(part, Coded)])
    coded = [compact(part) for part in parts]
    names = sorted_names(name for part in coded for name in part.names)
    within = numbered(names)
    return Coded(names, np.concatenate([positions(p.names, within)[p.codes] for p in coded]))


def compact(column: Column) -> Coded:
    """The column coded by its distinct values, in order, with no name left unused."""
    if isinstance(column, Coded):
        used = np.bincount(column.codes, minlength=len(column.names)) > 0
        names = tuple(name for name, is_used in zip(column.names, used) if is_used)
        return Coded(names, (np.cumsum(used, dtype=np.int32) - 1)[column.codes])
    distinct = np.unique(column)
    names = tuple(str(int(v) if v == int(v) else v) for v in distinct.tolist())
    return Coded(names, np.searchsorted(distinct, column).astype(np.int32))


def as_ids(column: Column) -> Coded:
    """Like `compact`, but numbers that already count from 0, with few gaps, keep their values."""
    coded = compact(column)
    if not isinstance(column, Coded) and is_whole(column):
        count = int(column.max()) + 1
        if column.min() == 0 and count <= 2 * len(coded.names):
            return Coded(tuple(map(str, range(count))), column.astype(np.int32))
    return coded


def is_whole(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind != "f" or bool((numbers == np.rint(numbers)).all())


def plain(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\s._-]+", "", name.casefold())


def lookup(wanted: str, names: Sequence[str]) -> int | None:
    """Where a name is: spelt exactly or, failing that, as the only one that is nearly so."""
    return names.index(wanted) if wanted in names else near_places(names).get(plain(wanted))


def near_places(names: Sequence[str]) -> dict[str, int]:
    """By their plain forms, where the names are that share theirs with no other."""
    counts = Counter(forms := list(map(plain, names)))
    return {form: place for place, form in enumerate(forms) if counts[form] == 1}


def is_position(text: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,9}", text) is not None


def find(wanted: str, names: Sequence[str], kind: str) -> int:
    """Where a column or class is, given by its name or by its position from 0."""
    if wanted not in names and is_position(wanted) and -len(names) <= int(wanted) < len(names):
        return int(wanted) % len(names)
    place = lookup(wanted, names)
    if place is None:
        raise unknown(kind, wanted, names)
    return place
