"""In place of step 3, for arrays in the workers' own memory: each file picks its rows from them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedtf.pipelines.planning.plan import Plan
from fedtf.pipelines.sources.given import Lent
from fedtf.pipelines.steps.outline import Outline, outline_in
from fedtf.pipelines.steps.unify import filled
from fedtf.pipelines.steps.writing import Written, write_bucket
from fedtf.records.schema import SPLITS


class Picks(NamedTuple):
    """A bucket's rows, in order."""

    origin: str  # the split of the source that holds them
    labels: np.ndarray
    source_rows: np.ndarray


def by_bucket(outline: Outline, planned: Plan) -> Iterator[tuple[int, Picks]]:
    pool, used = planned.pool, np.flatnonzero(planned.positions >= 0)
    order = np.empty_like(used)
    order[planned.positions[used]] = used
    for index, own in enumerate(np.split(order, outline.bucket_starts[1:])):
        (origin,) = np.flatnonzero(np.bincount(pool.origin[own]))  # No split draws on two.
        yield index, Picks(SPLITS[origin], pool.labels[own], pool.rows[own])


def write(
    lent: dict[str, Lent], scratch: Path, folder: Path, index: int, group: Iterable[Picks]
) -> Iterator[tuple[int, Written]]:
    outline, picks = outline_in(scratch), next(iter(group))
    schema = outline.schema

    def rows(span: slice) -> tuple[np.ndarray, ...]:
        values = lent[picks.origin].take(picks.source_rows[span]).astype(schema.dtype, copy=False)
        return filled(values, schema), picks.labels[span], picks.source_rows[span]

    return write_bucket(outline, folder, index, rows)
