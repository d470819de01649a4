"""Finds rows that two splits or files of a source share."""

from functools import reduce

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.planning.merged_files import check_none_is_merged
from fedtf.pipelines.planning.pool import FILE_KEY, TRAIN, UNUSED, Pool
from fedtf.pipelines.planning.repeats import are_copies, unique_count, with_column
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
        is_training, held_out = split == TRAIN, contents[split == index]
        if not (is_training.any() and len(held_out)):
            continue
        if not drops:
            notes += _compared(
                {name: held_out, "training": contents[is_training]}, pool.most_shared
            )
        elif len(copies := np.flatnonzero(is_training & np.isin(contents, held_out))):
            split[copies] = UNUSED
            notes.append(f"Dropped {count_of(len(copies), 'training row')} also in {name}.")
    return notes


def _compared(splits: dict[str, np.ndarray], most_shared: int) -> list[str]:
    smaller, larger = sorted(splits, key=lambda name: len(splits[name]))
    rows, others = len(splits[smaller]), np.sort(splits[larger])
    distinct, few = np.unique(splits[smaller], return_counts=True)
    many = others.searchsorted(distinct, "right") - others.searchsorted(distinct)
    shared, by_chance = int(few[many > 0].sum()), 1 - unique_count(others) / len(others)
    found = f"The {larger} rows include {shared:,} of the {count_of(rows, smaller + ' row')}"
    if shared > most_shared and are_copies(int(np.minimum(few, many).sum()), rows, by_chance):
        raise FedtfError(
            f"{found}, as if a file held both splits. Pass --overlap drop to leave them out of "
            "training, or --overlap keep if they repeat by nature."
        )
    note = f"{found}. If those are copies, --overlap drop leaves them out of training."
    return [note] if shared >= _WORTH_A_NOTE * rows else []
