"""Draws the rows to hold out, so that each owner and class gives its share."""

import numpy as np
from numpy.random import Generator

from fedtf.pipelines.partitioners.base import (
    apportion,
    ranks,
    runs,
    scattered,
    sorted_at_random,
    stable_order,
)

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_NEAR = 0.1  # of the size that is asked for


def rows_in_proportion(
    labels: np.ndarray, owners: np.ndarray, count: int, rng: Generator
) -> np.ndarray:
    """`count` rows: of each owner its share, and of its classes theirs, to within a row."""
    by_label = sorted_at_random(labels, rng)
    order = by_label[stable_order(owners[by_label])]
    start = (rng.integers(len(labels)) + 0.5) / len(labels)

    sizes = np.bincount(owners)
    # Like owners stand together, so that they make up for each other's rounding.
    line = sorted_at_random(np.bincount(owners, labels) / np.maximum(sizes, 1), rng)
    quotas = apportion(sizes[line], count, rng)
    line, quotas = line[quotas > 0], quotas[quotas > 0]
    # Picks are evenly spaced. If owners of one size began alike, all would give the same class.
    offsets = ((start + _GOLDEN_RATIO * np.arange(len(line))) % 1 * sizes[line]).astype(np.int64)
    turns = runs(quotas)
    within = (ranks(turns) * sizes[line][turns] + offsets[turns]) // quotas[turns]
    return order[(np.cumsum(sizes) - sizes)[line][turns] + within]


def whole_groups(groups: np.ndarray, owners: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """Flags about `count` rows, from a like share of each owner's groups."""
    _, first, group_of, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    is_shared = (owners != owners[first][group_of]).any()
    owners = _smallest_owners(group_of, owners) if is_shared else owners[first]
    order = sorted_at_random(owners, rng)
    # How far down its owner's shuffled groups each one lies. The topmost of all are taken.
    depth = scattered(order, ranks(owners[order])) + rng.random(len(sizes))
    order = np.argsort(depth / np.bincount(owners)[owners])
    misses = np.abs(np.cumsum(sizes[order])[:-1] - count)
    taken = order[: misses.argmin() + 1]
    # Among owners of several groups, small ones would have to make up for a large one's.
    has_shares = 1 < len(np.unique(owners)) <= len(sizes) / 2
    if misses.min() > _NEAR * count and not has_shares:
        fitting = order[_those_that_fit(sizes[order].tolist(), count)]
        if 0 < len(fitting) < len(order) and abs(sizes[fitting].sum() - count) < misses.min():
            taken = fitting
    return np.isin(group_of, taken)


def _smallest_owners(group_of: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each group, the one of its owners with the fewest groups, who would miss it most."""
    width = int(owners.max()) + 1
    groups, owners = np.divmod(np.unique(group_of * width + owners), width)
    order = np.lexsort((np.bincount(owners)[owners], groups))
    return owners[order][ranks(groups) == 0]


def _those_that_fit(sizes: list[int], count: int) -> list[int]:
    """The places of sizes that add up to about `count`, passing over any that is too large."""
    places, total = [], 0
    for place, size in enumerate(sizes):
        if total < (1 - _NEAR) * count and total + size <= (1 + _NEAR) * count:
            places.append(place)
            total += size
    return places
