"""A number for each row that equal rows share, whichever block and type they are in."""

import zlib

import numpy as np

from fedtf.pipelines.sources.base import Block

_CACHED_VALUES = 2**16
_EXACT_IN_FLOAT32 = 2**24


def fingerprints(values: np.ndarray, block: Block) -> np.ndarray:
    """Fractions count as float32, so that a rounded copy matches. Zeros add nothing."""
    first = block.first_index or 0
    weights = np.random.PCG64(0).random_raw(first + values.shape[1])[first:] | np.uint64(1)
    # A block numbers its own categories. The last entry is for a missing one.
    spelt = {
        at: np.array([*(zlib.crc32(name.encode()) for name in names), 0], np.uint32)
        for at, names in block.categories.items()
    }
    step = max(1, _CACHED_VALUES // values.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        parts = np.split(values, range(step, len(values), step))
        return np.concatenate([_weighted_sums(part, weights, spelt) for part in parts])


def _weighted_sums(
    values: np.ndarray, weights: np.ndarray, spelt: dict[int, np.ndarray]
) -> np.ndarray:
    rounded = np.add(values, 0, dtype=np.float32)  # The sum makes -0 a 0.
    sums = np.zeros(len(values), np.uint64)
    may_round = not np.can_cast(values.dtype, np.float32)
    if may_round and (np.abs(rounded) >= _EXACT_IN_FLOAT32).any():  # as times and identifiers are
        is_whole = values == values.round()
        lost = np.where(is_whole, values - rounded.astype(values.dtype), 0).astype(np.int64)
        sums += np.einsum("ij,j->i", lost.view(np.uint64), weights * weights)
    bits = rounded.view(np.uint32)
    for at, codes in spelt.items():
        bits[:, at] = codes[np.fmin(rounded[:, at], len(codes) - 1).astype(np.intp)]
    bits ^= bits >> 16  # Small whole numbers differ only in their high bits.
    sums += np.einsum("ij,j->i", bits, weights)
    return sums
