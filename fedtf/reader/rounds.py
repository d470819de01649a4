"""The graph of `Data.rounds`: a cohort's batches, gathered at once."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from fedtf.ops.shapes import rounded_up
from fedtf.reader import draws, orders
from fedtf.reader.cache import Table
from fedtf.reader.loading import Runs, read
from fedtf.reader.orders import Cached, Dataset, Progress, Source
from fedtf.reader.parsing import Scaling
from fedtf.reader.recycling import Buffers
from fedtf.reader.slots import Schedule, slots
from fedtf.reader.tfdata import inline_map

_AHEAD = 1
_FEW_ROWS = 64  # Rounds of varying size are padded, so that few sizes are compiled.


class Round(NamedTuple):
    clients: tf.Tensor  # [clients], their ids
    sizes: tf.Tensor  # [clients], their numbers of rows
    x: tf.Tensor  # [clients, steps, batch, ...]
    y: tf.Tensor
    mask: tf.Tensor  # [clients, steps, batch], false where x and y are padding


class RoundWithIds(NamedTuple):
    """What a parser with `ids=True` gives."""

    clients: tf.Tensor
    sizes: tf.Tensor
    x: tf.Tensor
    y: tf.Tensor
    mask: tf.Tensor
    ids: dict[str, tf.Tensor]


class Members(NamedTuple):
    ids: tf.Tensor
    sizes: tf.Tensor
    # The rounds' cohorts as places in `ids`, flat; or None, to draw them.
    cohorts: tf.Tensor | None


class _Plan(NamedTuple):
    number: tf.Tensor
    cohort: tf.Tensor  # as places among the members
    places: tf.Tensor  # among the view's rows, for each slot
    mask: tf.Tensor


def rounds(
    schedule: Schedule, rows: Source, members: Members, scaling: Scaling | None, at: Progress
) -> Any:
    """Of `Runs`, each round reads only the rows that it takes."""
    batching = schedule.batching

    def one(buffers: Buffers | None, plan: _Plan, taken: Table) -> Any:
        fused_rows = None
        if batching.fused:
            slot_count = tf.size(plan.places)
            fused_rows = plan.places.shape[0] or rounded_up(slot_count, _FEW_ROWS, _FEW_ROWS)
        seed, mask = draws.augmenting_seed(at.key, plan.number), tf.reshape(plan.mask, [-1])
        parsed = batching.parsing(taken, scaling, seed, fused_rows, mask, buffers)
        shape = [schedule.cohort, schedule.steps or -1, batching.size]
        x, y, *ids = tf.nest.map_structure(lambda t: tf.reshape(t, [*shape, *t.shape[1:]]), parsed)
        sizes = tf.cast(tf.gather(members.sizes, plan.cohort), tf.int64)
        head = tf.gather(members.ids, plan.cohort), sizes
        return (RoundWithIds if ids else Round)(*head, x, y, plan.mask, *ids)

    def from_memory(held: Cached) -> Dataset:
        def with_rows(buffers: Buffers | None, plan: _Plan) -> Any:
            picks = tf.gather(held.positions, plan.places)
            return one(buffers, plan, orders.taking(batching, rows)(held.table, picks))

        return mapped(_plans(schedule, members, at), with_rows)

    def from_files(runs: Runs) -> Dataset:
        """Reading has a thread of its own, since it takes as long as parsing."""
        plans = _plans(schedule, members, at)
        taken = inline_map(plans, lambda plan: (plan, read(batching.excerpts, runs, plan.places)))
        return mapped(
            taken.prefetch(1), lambda buffers, plan, found: one(buffers, plan, Table.take(*found))
        )

    def mapped(inputs: Dataset, function: Callable[..., Any]) -> Dataset:
        return orders.with_buffers(
            batching, _AHEAD, lambda buffers: inline_map(inputs, partial(function, buffers))
        )

    if isinstance(rows, Runs):
        return orders.ready(from_files(rows), at, _AHEAD)
    return orders.ready(orders.with_rows(batching, rows, from_memory), at, _AHEAD)


def _plans(schedule: Schedule, members: Members, at: Progress) -> Dataset:
    """They have a thread of their own, since for a small round they are half of the work."""
    starts = tf.cumsum(tf.cast(members.sizes, tf.int64), exclusive=True)

    def plan(number: tf.Tensor) -> _Plan:
        if members.cohorts is None:
            cohort = draws.first_permuted(schedule.cohort, tf.size(members.ids), at.key, number)
        else:
            cohort = tf.reshape(members.cohorts, [-1, schedule.cohort])[number]
        own, mask = slots(schedule, tf.gather(members.sizes, cohort), at.key, number)
        places = tf.cast(own, tf.int64) + tf.gather(starts, cohort)[:, None, None]
        return _Plan(number, cohort, tf.reshape(places, [-1]), mask)

    return inline_map(Dataset.range(at.first_step, at.epochs), plan).prefetch(1)
