"""Finds where the k largest magnitudes of many rows end, a bit at a time, by counting.

Thirty vectorised passes are several times as quick as one of TensorFlow's selection.
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from fedtf.compress.cutoff import Cutoff, Values, magnitudes_of, values_of
from fedtf.ops.folds import sliced
from fedtf.ops.fused import fused

type Keeps = Callable[[Values, tf.Tensor], tf.Tensor]


def cutoffs_of(rows: tf.Tensor, k: int) -> Cutoff:
    """With a last axis of one."""
    return Cutoff(*fused(_cutoffs, (), [tf.stop_gradient(rows)], [tf.constant(k)]))


def _cutoffs(rows: tf.Tensor, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Padding comes last, so it loses every tie."""
    size, integer = rows.shape[-1], magnitudes_of(rows).dtype

    def raised(keeps: Keeps, count: tf.Tensor, bits: int, dtype: tf.DType) -> list[tf.Tensor]:
        """Raises each row's bound from 0, where it keeps `count`, until it keeps only k."""

        def step(bit: tf.Tensor, bound: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, ...]:
            left = _counts(values_of(rows), lambda values: keeps(values, bound + bit))
            return (
                bit // 2,
                tf.where(left >= k, bound + bit, bound),
                tf.where(left >= k, left, count),
            )

        start = tf.constant(2 ** (bits - 1), dtype), tf.zeros(count.shape, dtype), count
        return tf.while_loop(lambda bit, _, n: (bit > 0) & tf.reduce_any(n > k), step, start)[1:]

    def reach(values: Values, least: tf.Tensor) -> tf.Tensor:
        return values.magnitudes >= least

    def are_early(values: Values, late: tf.Tensor) -> tf.Tensor:
        return Cutoff(least, size - 1 - late).keeps(values)

    least, count = raised(
        reach, tf.fill([*rows.shape[:-1], 1], size), 8 * integer.size - 1, integer
    )
    late, _ = raised(are_early, count, size.bit_length(), tf.int32)
    return least, size - 1 - late


def _counts(values: Values, keeps: Callable[[Values], tf.Tensor]) -> tf.Tensor:
    """Sliced first, or XLA would store a flag for every value."""
    cut = ([*slices, rest] for slices, rest in (sliced(part, 16) for part in values))
    *flags, rest = (tf.cast(keeps(Values(*own)), tf.int32) for own in zip(*cut))
    return tf.reduce_sum(functools.reduce(tf.add, flags), -1, True) + tf.reduce_sum(rest, -1, True)
