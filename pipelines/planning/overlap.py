"""Finds rows that two splits or files of a source share."""

from functools import reduce

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.planning.merged_files import check_none_is_merged
from fedtf.pipelines.planning.pool import FILE_KEY, TRAIN, UNUSED, Pool
from fedtf.pipelines.planning.repeats import are_copies, with_column
from fedtf.records.schema import SPLITS
from fedtf.terminal import count_of

_WORTH_A_NOTE = 0.01  # of the smaller split


def settle_overlap(pool: Pool, split: np.ndarray, drops: bool) -> list[str]:
    """Refuses a leak or, if it `drops`, marks its training rows unused. Returns notes."""
    if pool.fingerprints is None:
        return []
    contents, notes, keys = with_column(pool.fingerprints, pool.labels), [], dict(pool.keys)
    if isinstance(files := keys.pop(FILE_KEY, None), Coded):
        owned = reduce(with_column, keys.values(), contents)  # Two sites may have equal rows.
        check_none_is_merged(files[split == TRAIN], owned[split == TRAIN])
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


def _compared(splits: dict[str, np.ndarray], most_shared: int) -> list[str]:
    smaller, larger = sorted(splits, key=lambda name: len(splits[name]))
    (few, many), rows = _tally(splits[smaller], splits[larger]), len(splits[smaller])
    shared = int(few[many > 0].sum())
    found = f"The {larger} rows include {shared:,} of the {count_of(rows, smaller + ' row')}"
    # By Good and Turing, a row is new to a split as often as one of the split's own is unique.
    by_chance = 1 - np.count_nonzero(many == 1) / len(splits[larger])
    if shared > most_shared and are_copies(int(np.minimum(few, many).sum()), rows, by_chance):
        raise FedtfError(
            f"{found}, as if a file held both splits. Pass --overlap drop to leave them out of "
            "training, or --overlap keep if they repeat by nature."
        )
    note = f"{found}. If those are copies, --overlap drop leaves them out of training."
    return [note] if shared >= _WORTH_A_NOTE * rows else []


def _tally(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How often each distinct row occurs in each."""
    # One plain sort is several times as quick as ranking: the last bit tells the two apart.
    both = np.concatenate([one << 1 | 1, other << 1])
    both.sort()
    starts = np.flatnonzero(np.diff(both >> 1, prepend=~np.uint64(0)))
    counts = np.add.reduceat((both & 1).view(np.int64), starts)
    return counts, np.diff(starts, append=len(both)) - counts
