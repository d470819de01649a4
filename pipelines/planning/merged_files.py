"""Refuses `all.csv` beside each site's file. A holdout would split the copies of its rows."""

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.planning.repeats import are_copies, unique_count
from fedtf.pipelines.sources.base import TRIAL_ROWS

_UNSEEN_REPEATS = 3  # So many may be missing from a file by luck.


def check_none_is_merged(files: Coded, fingerprints: np.ndarray) -> None:
    count = len(files.names)
    rows, owners = _distinct_in_each(files, fingerprints)
    is_next_alike = rows[1:] == rows[:-1]
    if not is_next_alike.any():
        return
    is_shared = np.append(is_next_alike, False) | np.append(False, is_next_alike)
    distinct, shared = (np.bincount(own, minlength=count) for own in (owners, owners[is_shared]))
    sizes = np.bincount(files.codes, minlength=count)
    largest = sizes.argmax()
    unique = unique_count(np.sort(fingerprints[files.codes == largest]))
    is_new = unique / (sizes[largest] + _UNSEEN_REPEATS)
    by_chance = 1 - is_new ** np.maximum((sizes.sum() - sizes) / sizes[largest], 1)
    doubted = np.flatnonzero(distinct > (0 if is_shared.all() else TRIAL_ROWS))
    for file in sorted(doubted.tolist(), key=lambda file: -sizes[file]):
        if are_copies(shared[file], distinct[file], by_chance[file]):
            sharers = owners[(owners != file) & np.isin(rows, rows[owners == file])]
            raise FedtfError(
                f"The rows of {files.names[file]} are also in other files, such as "
                f"{files.names[np.bincount(sharers).argmax()]}, and would be read twice. Give a "
                "--source without the copies, or pass --overlap keep."
            )


def _distinct_in_each(files: Coded, fingerprints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each file's distinct rows, all in one order, and their files."""
    # With the file in the last bits, one plain sort does: several times as quick as ranking.
    low = np.uint64(2 ** len(files.names).bit_length() - 1)
    pairs = fingerprints & ~low
    pairs |= files.codes.astype(np.uint32)
    pairs.sort()
    pairs = pairs[np.append(pairs[1:] != pairs[:-1], True)[: len(pairs)]]
    owners = pairs.astype(np.uint32) & np.uint32(low)
    pairs &= ~low
    return pairs, owners
