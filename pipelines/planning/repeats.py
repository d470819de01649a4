"""Tells rows that were copied from rows of few kinds, which repeat by nature."""

import math

import numpy as np

from fedtf.pipelines.columns import Coded, Column

# A share of a split or file. Honest ones can share much, if each was rid of its own repeats.
_CONTAINED = 0.95
_CHANCE = 1e-4
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def with_column(fingerprints: np.ndarray, column: Column) -> np.ndarray:
    with np.errstate(over="ignore"):
        numbers = column.codes if isinstance(column, Coded) else column
        bits = np.add(numbers, 0, dtype=np.float32).view(np.uint32)
    mixed: np.ndarray = fingerprints + bits
    mixed *= _MIXER
    return mixed


def unique_count(ordered: np.ndarray) -> int:
    """By Good and Turing, a row is new to these as often as one of their own is unique."""
    differs = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])
    return int(np.count_nonzero(differs[1:] & differs[:-1]))


def are_copies(found: int, rows: int, by_chance: float) -> bool:
    """Whether nearly all of `rows` were found elsewhere, where each would be only `by_chance`."""
    seen = found / rows
    if seen < _CONTAINED or seen <= by_chance:
        return False
    # Chernoff's bound on the binomial's tail. It is halved, since `by_chance` is an estimate.
    sides = (seen, by_chance), (1 - seen, 1 - by_chance)
    divergence = sum(p * math.log(p / q) if q else math.inf for p, q in sides if p)
    return math.exp(-rows * divergence / 2) < _CHANCE
