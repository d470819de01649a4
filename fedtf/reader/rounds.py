"""The graph of `Data.rounds`: a cohort's batches, gathered at once."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from fedtf.ops.shapes import rounded_up
from fedtf.reader import orders
from fedtf.reader.loading import Pieces
from fedtf.reader.orders import Batching, Cached, Dataset, Progress
from fedtf.reader.parsing import Scaling
from fedtf.reader.recycling import Buffers
from fedtf.reader.tfdata import inline_map

_SHUFFLING = 3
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


@dataclass(frozen=True, kw_only=True)
class Schedule:
    batching: Batching
    cohort: int
    local_epochs: int | None  # None if `steps` is the user's
    steps: int | None  # None if it varies between rounds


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
        places, mask = _slots(schedule, sizes, orders.seed_of(at.key + _SHUFFLING, number))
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


def _slots(schedule: Schedule, sizes: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each client, step and place in a batch: which of the client's rows, and whether any."""
    batch = schedule.batching.size
    epoch_steps = -(-sizes // batch)
    if schedule.local_epochs:
        epochs = tf.fill([schedule.cohort], schedule.local_epochs)
    else:
        epochs = -(-(schedule.steps or 0) // epoch_steps)
    # One sort shuffles every local epoch of every client, each within its own run.
    run_sizes = tf.repeat(sizes, epochs)
    runs = tf.ragged.range(run_sizes, row_splits_dtype=tf.int64)
    noise = tf.random.stateless_uniform(
        tf.shape(runs.values), seed, 0, 2**32, tf.int64, alg="philox"
    )
    order = tf.math.top_k(noise - runs.value_rowids() * 2**32, tf.size(noise)).indices
    shuffled = tf.gather(runs.values, order)

    step = tf.range(schedule.steps or tf.reduce_max(epoch_steps * epochs))[:, None]
    first = tf.cumsum(sizes * epochs, exclusive=True)
    sizes, epoch_steps, epochs, first = (
        v[:, None, None] for v in (sizes, epoch_steps, epochs, first)
    )
    epoch, place = step // epoch_steps, step % epoch_steps * batch + tf.range(batch)
    mask = (place < sizes) & (epoch < epochs)
    mask = tf.ensure_shape(mask, [schedule.cohort, schedule.steps, batch])
    return tf.gather(shuffled, first + tf.where(mask, epoch * sizes + place, 0)), mask
