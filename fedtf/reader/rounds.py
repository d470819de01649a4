"""The graph of `Data.rounds`: a cohort's batches, gathered at once."""

from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from fedtf.ops.shapes import rounded_up
from fedtf.reader import orders
from fedtf.reader.loading import Pieces
from fedtf.reader.orders import Cached, Dataset, Progress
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
    # If each round loads its own rows: where each member's pieces begin.
    piece_ends: tf.Tensor | None


def rounds(
    schedule: Schedule,
    rows: Cached | Pieces,
    members: Members,
    scaling: Scaling | None,
    at: Progress,
) -> Any:
    def cohort_of(number: tf.Tensor) -> tf.Tensor:
        if members.cohorts is not None:
            return tf.reshape(members.cohorts, [-1, schedule.cohort])[number]
        order = orders.permuted(tf.range(tf.size(members.ids)), at.key, number)
        return tf.ensure_shape(order[: schedule.cohort], [schedule.cohort])

    def gathered(
        number: tf.Tensor,
        cohort: tf.Tensor,
        rows: Cached,
        starts: tf.Tensor,
        buffers: Buffers | None,
    ) -> Any:
        sizes = tf.gather(members.sizes, cohort)
        places, mask = slots(schedule, sizes, at.key, number)
        picks = tf.gather(rows.positions, tf.reshape(places + starts[:, None, None], [-1]))
        fused_rows = None
        if schedule.batching.fused:
            fused_rows = picks.shape[0] or rounded_up(tf.size(picks), _FEW_ROWS, _FEW_ROWS)
        parsed = schedule.batching.parsing(
            take(rows.table, picks),
            scaling,
            orders.augmenting_seed(at.key, number),
            fused_rows,
            tf.reshape(mask, [-1]),
            buffers,
        )
        shape = [schedule.cohort, schedule.steps or -1, schedule.batching.size]
        x, y, *ids = tf.nest.map_structure(lambda t: tf.reshape(t, [*shape, *t.shape[1:]]), parsed)
        head = tf.gather(members.ids, cohort), tf.cast(sizes, tf.int64)
        return (RoundWithIds if ids else Round)(*head, x, y, mask, *ids)

    def from_view(buffers: Buffers | None, rows: Cached) -> Dataset:
        starts = tf.cumsum(members.sizes, exclusive=True)

        def one(number: tf.Tensor) -> Any:
            cohort = cohort_of(number)
            return gathered(number, cohort, rows, tf.gather(starts, cohort), buffers)

        return inline_map(numbers, one)

    def from_files(buffers: Buffers | None, number: tf.Tensor) -> Any:
        assert isinstance(rows, Pieces)
        cohort = cohort_of(number)
        own = tf.ragged.range(*(tf.gather(members.piece_ends, cohort + end) for end in (0, 1)))
        starts = tf.cumsum(tf.gather(members.sizes, cohort), exclusive=True)
        return gathered(
            number, cohort, orders.loaded(schedule.batching, rows.take(own.values)), starts, buffers
        )

    def all_rounds(buffers: Buffers | None) -> Dataset:
        if members.piece_ends is None:
            return orders.with_rows(schedule.batching, rows, partial(from_view, buffers))
        return numbers.map(tf.autograph.experimental.do_not_convert(partial(from_files, buffers)))

    numbers, take = Dataset.range(at.first_step, at.epochs), orders.taking(schedule.batching, rows)
    return orders.ready(orders.with_buffers(schedule.batching, _AHEAD, all_rounds), at, _AHEAD)
