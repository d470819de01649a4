"""Refuses `all.csv` beside each site's file. A holdout would split the copies of its rows."""

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.planning.repeats import are_copies
from fedtf.pipelines.sources.base import TRIAL_ROWS

_UNSEEN_REPEATS = 3  # So many may be missing from a file by luck.


def check_none_is_merged(files: Coded, fingerprints: np.ndarray) -> None:
    bits, count = np.uint64(len(files.names).bit_length()), len(files.names)
    pairs, repeats = np.unique(
        fingerprints << bits | files.codes.astype(np.uint64), return_counts=True
    )
    rows, owners = pairs >> bits, (pairs ^ pairs >> bits << bits).astype(np.intp)
    is_next_alike = rows[1:] == rows[:-1]
    is_shared = np.append(is_next_alike, False) | np.append(False, is_next_alike)
    if not is_shared.any():
        return
    distinct, shared = (np.bincount(own, minlength=count) for own in (owners, owners[is_shared]))
    sizes = np.bincount(files.codes, minlength=count)
    # By Good and Turing, a row is new to a file as often as one of the file's own is unique.
    largest = sizes.argmax()
    unique = np.count_nonzero(repeats[owners == largest] == 1) / (sizes[largest] + _UNSEEN_REPEATS)
    by_chance = 1 - unique ** np.maximum((sizes.sum() - sizes) / sizes[largest], 1)
    doubted = np.flatnonzero(distinct > (0 if is_shared.all() else TRIAL_ROWS))
    for file in sorted(doubted.tolist(), key=lambda file: -sizes[file]):
        if are_copies(shared[file], distinct[file], by_chance[file]):
            sharers = owners[(owners != file) & np.isin(rows, rows[owners == file])]
            raise FedtfError(
                f"The rows of {files.names[file]} are also in other files, such as "
                f"{files.names[np.bincount(sharers).argmax()]}, and would be read twice. Give a "
                "--source without the copies, or pass --overlap keep."
            )
