"""Which of its rows each client of a round trains on, step by step."""

from dataclasses import dataclass

import tensorflow as tf

from fedtf.reader.draws import SAMPLING, SHUFFLING, seed_of
from fedtf.reader.orders import Batching


@dataclass(frozen=True, kw_only=True)
class Schedule:
    batching: Batching
    cohort: int
    local_epochs: int | None  # None if `steps` is the user's
    steps: int | None  # None if it varies between rounds


def slots(
    schedule: Schedule, sizes: tf.Tensor, key: tf.Tensor, number: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each client, step and place in a batch: which of the client's rows, and whether any."""
    seed = seed_of(key + SHUFFLING, number)
    if schedule.local_epochs:
        return _in_epochs(schedule, sizes, tf.fill([schedule.cohort], schedule.local_epochs), seed)
    steps, batch = schedule.steps or 0, schedule.batching.size
    # Shuffling a large client whole would take far longer than gathering the few rows it uses.
    is_large = sizes // 2 >= steps * batch
    epochs = -(-steps // -(-sizes // batch))
    places, mask = _in_epochs(schedule, tf.where(is_large, 1, sizes), epochs, seed)
    is_large = is_large[:, None, None]

    def with_samples() -> tf.Tensor:
        sampled = _sampled(sizes, steps * batch, seed_of(key + SAMPLING, number))
        return tf.where(is_large, tf.reshape(sampled, mask.shape), places)

    return tf.cond(tf.reduce_any(is_large), with_samples, lambda: places), is_large | mask


def _in_epochs(
    schedule: Schedule, sizes: tf.Tensor, epochs: tf.Tensor, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    batch = schedule.batching.size
    epoch_steps = -(-sizes // batch)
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


def _sampled(sizes: tf.Tensor, count: int, seed: tf.Tensor) -> tf.Tensor:
    """The start of a shuffle, for clients with twice `count` rows: draws, without repeats."""
    sizes = tf.cast(tf.maximum(sizes, 2 * count), tf.int64)[:, None]
    starts = tf.cumsum(sizes, exclusive=True)
    # Too few of so many differ once in 10^15 times.
    shape = [sizes.shape[0], 2 * count + 40]
    draws = tf.random.stateless_uniform(shape, seed, 0, 2**62, tf.int64, alg="philox")
    distinct, places = tf.unique(tf.reshape(starts + draws % sizes, [-1]))
    firsts = tf.reshape(places, shape)[:, :1]
    return tf.cast((tf.gather(distinct, firsts + tf.range(count)) - starts) % sizes, tf.int32)
