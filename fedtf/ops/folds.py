"""Reductions for XLA kernels, at the speed of memory.

On a CPU, XLA stores all that it is to reduce, and only then reduces it. Joining eight slices value
by value is fused with whatever computes them, and leaves an eighth to store.
"""

import functools
import itertools

import tensorflow as tf

from fedtf.ops.shapes import dimensions

LONG = 2**17


def is_long(x: tf.Tensor) -> bool:
    """Whether folding pays. Its extra steps make XLA use a thread pool, which takes 0.1 ms."""
    size = x.shape.num_elements()
    return size is None or size >= LONG


def sliced(x: tf.Tensor, count: int = 8, axis: int = -1) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Equal slices of an axis, and what they leave over."""
    length = dimensions(x)[axis]
    *slices, rest = tf.split(x, [length // count] * count + [length % count], axis)
    return slices, rest


def all_of(flags: tf.Tensor) -> tf.Tensor:
    if not is_long(flags):
        return tf.reduce_all(flags)
    slices, rest = sliced(tf.reshape(flags, [-1]))
    return tf.reduce_all(functools.reduce(tf.logical_and, slices)) & tf.reduce_all(rest)


def row_sums(rows: tf.Tensor) -> tf.Tensor:
    """The sums of floats that are not negative, along a last axis that is kept."""
    if not is_long(rows):
        return tf.reduce_sum(rows, -1, keepdims=True)
    slices, rest = sliced(rows)
    joined = functools.reduce(tf.add, slices)
    # This changes no value, but XLA's library of reductions cannot take over what lies before it.
    joined = tf.where(joined < 0, tf.zeros_like(joined), joined)
    return tf.reduce_sum(joined, -1, keepdims=True) + tf.reduce_sum(rest, -1, keepdims=True)


def running_totals(counts: tf.Tensor) -> tf.Tensor:
    """`tf.cumsum` of a vector whose length is a multiple of eight."""
    within = list(itertools.accumulate(tf.unstack(tf.reshape(counts, [-1, 8]), 8, 1)))
    before = tf.cumsum(within[-1], exclusive=True)
    return tf.reshape(tf.stack([before + total for total in within], 1), [-1])


def counts_up_to(numbers: tf.Tensor, size: int) -> tf.Tensor:
    """For each n below `size`, a multiple of eight, how many of `numbers` are from 0 to n."""
    # In `tf.vectorized_map`, larger ones would count towards the next row.
    inside = tf.where(numbers < size, numbers, -1)
    return running_totals(tf.math.unsorted_segment_sum(tf.ones_like(numbers), inside, size))
