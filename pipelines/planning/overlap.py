"""Finds the source's held-out rows among its training rows, and tells a leak from chance."""

import math
from typing import NamedTuple

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.planning.pool import FILE_KEY, TRAIN, UNUSED, Pool
from fedtf.records.schema import SPLITS
from fedtf.terminal import count_of

_CHANCE = 1e-4
_LEAKED_SHARE = 0.1
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Tally(NamedTuple):
    """How often each distinct row occurs."""

    training: np.ndarray
    held_out: np.ndarray

    @property
    def shared(self) -> int:
        return int(np.minimum(*self).sum())

    def is_beyond_chance(self) -> bool:
        """Rows of few kinds repeat by nature, but then within a split as much as across two."""
        return min(self._chance_of_pairs(), self._chance_of_no_new_row()) < _CHANCE

    def _chance_of_pairs(self) -> float:
        """That so many of the rows that occur twice are once in each split, by Chernoff's bound."""
        twice = self.training + self.held_out == 2
        pairs, across = int(twice.sum()), int((twice & (self.held_out == 1)).sum())
        part = float(self.held_out.sum() / (self.held_out.sum() + self.training.sum()))
        expected, seen = 2 * part * (1 - part), across / max(pairs, 1)
        sides = (seen, expected), (1 - seen, 1 - expected)
        divergence = sum(p * math.log(p / q) for p, q in sides if p)
        return math.exp(-pairs * divergence) if seen > expected else 1

    def _chance_of_no_new_row(self) -> float:
        """By Good and Turing, a row is new as often as a training row is unique."""
        if self.shared < self.held_out.sum():
            return 1
        unique = np.count_nonzero(self.training == 1) / self.training.sum()
        return float((1 - unique) ** (self.shared / 2))  # Halved, since `unique` is an estimate.


def settle_overlap(pool: Pool, split: np.ndarray, policy: str | None) -> list[str]:
    """Refuses a leak or, as `policy` says, marks its training rows unused. Returns notes."""
    if pool.fingerprints is None:
        return []
    contents, notes = _with_labels_and_keys(pool.fingerprints, pool), []
    for index, name in list(enumerate(SPLITS))[1:]:
        rows, held_out = np.flatnonzero(split == TRAIN), contents[split == index]
        if not (len(rows) and len(held_out)):
            continue
        if policy == "drop":
            if len(copies := _copies(contents[rows], held_out)):
                split[rows[copies]] = UNUSED
                notes.append(f"Dropped {count_of(len(copies), 'training row')} also in {name}.")
        elif (tally := _tally(contents[rows], held_out)).is_beyond_chance():
            found = f"{tally.shared:,} of the {len(held_out):,} {name} rows are also training rows"
            is_much = tally.shared >= _LEAKED_SHARE * min(len(rows), len(held_out))
            if is_much and tally.shared > pool.most_shared:
                raise FedtfError(
                    f"{found}. Pass --overlap drop to leave them out of training, or --overlap "
                    "keep if that is meant."
                )
            notes.append(f"{found}. --overlap drop leaves them out of training.")
    return notes


def _with_labels_and_keys(fingerprints: np.ndarray, pool: Pool) -> np.ndarray:
    keys = (key for name, key in pool.keys.items() if name != FILE_KEY)
    for column in (pool.labels.astype(np.float32), *keys):
        numbers = column.codes if isinstance(column, Coded) else column
        bits = np.add(numbers, 0, dtype=np.float64).view(np.uint64)
        fingerprints = (fingerprints + (bits ^ bits >> 32)) * _MIXER
    return fingerprints


def _tally(training: np.ndarray, held_out: np.ndarray) -> _Tally:
    # One plain sort is several times as quick as ranking: the last bit tells the split.
    both = np.concatenate([training << 1, held_out << 1 | 1])
    both.sort()
    starts = np.flatnonzero(np.diff(both >> 1, prepend=~np.uint64(0)))
    held = np.add.reduceat((both & 1).view(np.int64), starts)
    return _Tally(np.diff(starts, append=len(both)) - held, held)


def _copies(training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """A training row for each held-out one that equals it, so that natural repeats mostly stay."""
    order, held_out = np.argsort(training, kind="stable"), np.sort(held_out)
    ordered = training[order]
    counts = np.searchsorted(held_out, ordered, "right") - np.searchsorted(held_out, ordered)
    copies: np.ndarray = order[np.arange(len(order)) - np.searchsorted(ordered, ordered) < counts]
    return copies
