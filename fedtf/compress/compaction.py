"""`tf.where` for XLA kernels, with results of a fixed size. XLA's own sorts all of its input."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from fedtf.ops.folds import counts_up_to, running_totals


def flagged(
    flags_between: Callable[[int, int], tf.Tensor], size: int, room: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """`room` slots for the indices that are flagged in rows of `size`, and how many there are.

    Each row's come together, in no order. Spare slots hold any index. A row has at least 48 values.
    """
    # Bit b of word w flags value w of slice b, so that every step works on long runs. Slices of an
    # odd number of cache lines do not evict each other, and the last ones overlap to fit.
    width, words = size // 1024 * 32 + 48, 0
    for bit in range(32):
        start = min(bit * width, size - width)
        flags = flags_between(start, start + width)
        if start < bit * width:
            flags &= tf.range(width) >= bit * width - start
        words += tf.where(flags, np.uint32(1 << bit), np.uint32(0))

    words = tf.reshape(words, [-1])
    ends = running_totals(_bits_set(words))
    slots = tf.range(room + -room % 8)
    word = tf.minimum(counts_up_to(ends, slots.shape[0]), tf.size(words) - 1)
    bit = _set_bit(tf.gather(words, word), tf.gather(ends, word) - slots)
    return (tf.minimum(bit * width, size - width) + word % width)[:room], ends[-1]


def _bits_set(words: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.raw_ops.PopulationCount(x=words), tf.int32)


def _set_bit(words: tf.Tensor, rank: tf.Tensor) -> tf.Tensor:
    """The place of each word's `rank`th highest set bit, by bisection."""
    place = tf.zeros_like(words)
    for step in (16, 8, 4, 2, 1):
        is_higher = _bits_set(tf.bitwise.right_shift(words, place + step)) >= rank
        place += tf.cast(is_higher, words.dtype) * step
    return tf.cast(place, tf.int32)
