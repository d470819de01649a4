"""Looks at the selected rows' values again, for what must be learnt from training rows alone."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.planning.pool import TRAIN, UNUSED
from fedtf.records.schema import SPLITS, Schema
from fedtf.terminal import count_of


@dataclass(frozen=True)
class Survey:
    # For each column, the training rows' mean or, for text, their commonest category.
    fills: np.ndarray
    notes: list[str]


def survey(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]], schema: Schema, has_gaps: bool
) -> Survey:
    """`blocks` are pairs of values, with NaN where one is missing, and those rows' splits."""
    names = schema.column_names or list(map(str, range(schema.size)))
    categories = {at: names for at, names in enumerate(schema.categories or ()) if names}
    tallies = {at: np.zeros((len(SPLITS), len(c)), np.int64) for at, c in categories.items()}
    sums, counts, gaps = np.zeros((3, schema.size))
    low, high = np.full((2, schema.size), np.nan)
    for values, splits in blocks:
        for at, tally in tallies.items():
            known = (splits != UNUSED) & (values[:, at] >= 0)
            cells = splits[known] * np.int64(tally.shape[1]) + values[known, at].astype(np.int64)
            np.add.at(tally.reshape(-1), cells, 1)
        if has_gaps:
            training = values[splits == TRAIN]
            sums += np.nansum(training, axis=0, dtype=np.float64)
            low = np.fmin(low, np.fmin.reduce(training, 0, initial=np.nan))
            high = np.fmax(high, np.fmax.reduce(training, 0, initial=np.nan))
            counts += (~np.isnan(training)).sum(0)
            gaps += np.isnan(values[splits != UNUSED]).sum(0)

    for at in np.flatnonzero((gaps > 0) & (counts == 0))[:1]:
        raise FedtfError(f"Column {names[at]!r} has no training value to fill its gaps. --drop it.")
    # Rounding must not give a constant column a second value.
    fills, notes = np.fmin(np.fmax(sums / np.maximum(counts, 1), low), high), []
    for at, tally in tallies.items():
        fills[at] = tally[TRAIN].argmax()
        for split, seen in zip(SPLITS, tally):
            if len(unseen := np.flatnonzero((seen > 0) & (tally[TRAIN] == 0))):
                notes.append(
                    f"{names[at]}: {count_of(len(unseen), 'category', 'categories')} in "
                    f"{count_of(int(seen[unseen].sum()), split + ' row')} unseen in training, "
                    f"such as {categories[at][unseen[0]]!r}."
                )
    if gaps.any():
        filled = ", ".join(f"{names[at]} {int(gaps[at]):,}" for at in np.flatnonzero(gaps)[:10])
        notes.append(
            f"Filled {count_of(int(gaps.sum()), 'missing value')} with the training rows' mean or "
            f"commonest category: {filled}."
        )
    return Survey(fills, notes)
