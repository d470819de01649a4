"""The graph of `Data.rounds`: a cohort's batches, gathered at once."""

from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from fedtf.ops.shapes import rounded_up
from fedtf.reader import orders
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


def rounds(
    schedule: Schedule,
    rows: Source,
    members: Members,
    scaling: Scaling | None,
    at: Progress,
) -> Any:
    """Of `Runs`, each round reads only the rows that it takes."""
    batching, starts = (
        schedule.batching,
        tf.cumsum(tf.cast(members.sizes, tf.int64), exclusive=True),
    )

    def cohort_of(number: tf.Tensor) -> tf.Tensor:
        if members.cohorts is not None:
            return tf.reshape(members.cohorts, [-1, schedule.cohort])[number]
        order = orders.permuted(tf.range(tf.size(members.ids)), at.key, number)
        return tf.ensure_shape(order[: schedule.cohort], [schedule.cohort])

    def taken(held: Cached | Runs, places: tf.Tensor) -> Table:
        if isinstance(held, Cached):
            return orders.taking(batching, rows)(held.table, tf.gather(held.positions, places))
        return Table.take(*read(batching.excerpts, held, places))

    def one(held: Cached | Runs, buffers: Buffers | None, number: tf.Tensor) -> Any:
        cohort = cohort_of(number)
        sizes = tf.gather(members.sizes, cohort)
        own, mask = slots(schedule, sizes, at.key, number)
        places = tf.reshape(tf.cast(own, tf.int64) + tf.gather(starts, cohort)[:, None, None], [-1])
        fused_rows = None
        if batching.fused:
            fused_rows = places.shape[0] or rounded_up(tf.size(places), _FEW_ROWS, _FEW_ROWS)
        seed = orders.augmenting_seed(at.key, number)
        parsed = batching.parsing(
            taken(held, places), scaling, seed, fused_rows, tf.reshape(mask, [-1]), buffers
        )
        shape = [schedule.cohort, schedule.steps or -1, batching.size]
        x, y, *ids = tf.nest.map_structure(lambda t: tf.reshape(t, [*shape, *t.shape[1:]]), parsed)
        head = tf.gather(members.ids, cohort), tf.cast(sizes, tf.int64)
        return (RoundWithIds if ids else Round)(*head, x, y, mask, *ids)

    def all_rounds(held: Cached | Runs) -> Dataset:
        numbers = Dataset.range(at.first_step, at.epochs)
        return orders.with_buffers(
            batching, _AHEAD, lambda buffers: inline_map(numbers, partial(one, held, buffers))
        )

    made = (
        all_rounds(rows) if isinstance(rows, Runs) else orders.with_rows(batching, rows, all_rounds)
    )
    return orders.ready(made, at, _AHEAD)
