"""Finds rows that two splits or files of a source share, and tells a merged file from chance."""

import math
from typing import NamedTuple

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.planning.pool import FILE_KEY, TRAIN, UNUSED, Pool
from fedtf.pipelines.sources.base import TRIAL_ROWS
from fedtf.records.schema import SPLITS
from fedtf.terminal import count_of

# Shares of the smaller split. Honest splits can share much, if each was rid of its own repeats.
_WORTH_A_NOTE, _CONTAINED = 0.01, 0.95
_CHANCE = 1e-4
_TELLING_ROWS = 10
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Tally(NamedTuple):
    """How often each distinct row occurs in two splits."""

    smaller: np.ndarray
    larger: np.ndarray

    @staticmethod
    def of(smaller: np.ndarray, larger: np.ndarray) -> _Tally:
        # One plain sort is several times as quick as ranking: the last bit tells the split.
        both = np.concatenate([smaller << 1 | 1, larger << 1])
        both.sort()
        starts = np.flatnonzero(np.diff(both >> 1, prepend=~np.uint64(0)))
        counts = np.add.reduceat((both & 1).view(np.int64), starts)
        return _Tally(counts, np.diff(starts, append=len(both)) - counts)

    def is_contained(self) -> bool:
        """Whether the larger split has the other's rows, and not because rows are of few kinds."""
        rows = int(self.smaller.sum())
        seen = int(np.minimum(*self).sum()) / rows
        # By Good and Turing, a row is new as often as one of the larger split is unique.
        expected = 1 - np.count_nonzero(self.larger == 1) / int(self.larger.sum())
        if seen < _CONTAINED or seen <= expected:
            return False
        # Chernoff's bound on the binomial's tail. It is halved, since `expected` is an estimate.
        sides = (seen, expected), (1 - seen, 1 - expected)
        divergence = sum(p * math.log(p / q) if q else math.inf for p, q in sides if p)
        return math.exp(-rows * divergence / 2) < _CHANCE


def settle_overlap(pool: Pool, split: np.ndarray, drops: bool) -> list[str]:
    """Refuses a leak or, if it `drops`, marks its training rows unused. Returns notes."""
    if pool.fingerprints is None:
        return []
    contents, notes = _with_labels(pool.fingerprints, pool.labels), []
    if isinstance(files := pool.keys.get(FILE_KEY), Coded):
        _check_none_is_merged(files[split == TRAIN], contents[split == TRAIN])
    for index, name in list(enumerate(SPLITS))[1:]:
        rows, held_out = np.flatnonzero(split == TRAIN), contents[split == index]
        if not (len(rows) and len(held_out)):
            continue
        if not drops:
            notes += _compared({name: held_out, "training": contents[rows]}, pool.most_shared)
        elif len(copies := rows[np.isin(contents[rows], held_out)]):
            split[copies] = UNUSED
            notes.append(f"Dropped {count_of(len(copies), 'training row')} also in {name}.")
    return notes


def _with_labels(fingerprints: np.ndarray, labels: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        bits = np.add(labels, 0, dtype=np.float32).view(np.uint32)
    return fingerprints + bits * _MIXER


def _check_none_is_merged(files: Coded, contents: np.ndarray) -> None:
    """Such as `all.csv` beside each site's file. A holdout would split the copies of its rows."""
    largest = int(np.bincount(files.codes, minlength=1).argmax())
    is_own = files.codes == largest
    smaller, larger = sorted((contents[is_own], contents[~is_own]), key=len)
    least = _TELLING_ROWS if len(smaller) == len(larger) else TRIAL_ROWS + 1
    if len(smaller) >= least and _Tally.of(smaller, larger).is_contained():
        other = files.codes[~is_own & np.isin(contents, contents[is_own])][0]
        raise FedtfError(
            f"{files.names[largest]} has the rows of {files.names[other]} too, so they would be "
            "read twice. Give a --source that leaves one out, or pass --overlap keep."
        )


def _compared(splits: dict[str, np.ndarray], most_shared: int) -> list[str]:
    smaller, larger = sorted(splits, key=lambda name: len(splits[name]))
    tally, rows = _Tally.of(splits[smaller], splits[larger]), len(splits[smaller])
    shared = int(tally.smaller[tally.larger > 0].sum())
    found = f"The {larger} rows include {shared:,} of the {count_of(rows, smaller + ' row')}"
    if shared > most_shared and tally.is_contained():
        raise FedtfError(
            f"{found}, as if a file held both splits. Pass --overlap drop to leave them out of "
            "training, or --overlap keep if they repeat by nature."
        )
    note = f"{found}. If those are copies, --overlap drop leaves them out of training."
    return [note] if shared >= _WORTH_A_NOTE * rows else []
