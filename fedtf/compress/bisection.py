"""Finds where the k largest magnitudes of many rows end, a bit at a time, by counting.

Thirty vectorised passes are several times as quick as one of TensorFlow's selection. They run over
a digit of each value, four to a word, since XLA gives a byte as much of a vector as a word.
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from fedtf.compress.cutoff import Cutoff, Values, magnitudes_of
from fedtf.ops.shapes import dimensions

# A digit leaves its byte's top bit free, for a comparison to carry into.
_DIGIT_BITS, _BASE = 7, 128
_EACH_BYTE = 0x01010101


def cutoffs_of(rows: tf.Tensor, k: tf.Tensor) -> Cutoff:
    """With a last axis of one. For use within an XLA kernel."""
    # Padding comes last, so it loses every tie. Only loops of even length are vectorised.
    rows = tf.stop_gradient(rows)
    rows = tf.pad(rows, [[0, 0]] * (rows.shape.rank - 1) + [[0, -dimensions(rows)[-1] % 8]])
    size, integer = dimensions(rows)[-1], magnitudes_of(rows).dtype

    def raised(
        key_of: Callable[[Values], tf.Tensor], count: tf.Tensor, bits: int, dtype: tf.DType
    ) -> list[tf.Tensor]:
        """Raises each row's bound on its keys from 0, where it keeps `count`, until it keeps k."""

        def step(shift: tf.Tensor, bound: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # This changes no value, but XLA would store all that does not depend on the step.
            parts = (tf.where(shift < 0, tf.zeros_like(p), p) for p in tf.split(rows, 4, -1))
            quarters = zip(tf.split(tf.range(size), 4), parts)
            keys = (key_of(Values(indices, magnitudes_of(part))) for indices, part in quarters)
            digits = (_digits(tf.bitwise.right_shift(key - bound, shift)) for key in keys)
            words = functools.reduce(lambda word, digit: word * 256 + digit, digits)
            digit, count = _next_digit(words, count, k)
            bound += tf.bitwise.left_shift(tf.cast(digit, dtype), shift)
            return tf.where(shift > 0, tf.maximum(shift - _DIGIT_BITS, 0), shift - 1), bound, count

        start = tf.constant(max(bits - _DIGIT_BITS, 0), dtype), tf.zeros_like(count, dtype), count
        return tf.while_loop(lambda at, _, n: (at >= 0) & tf.reduce_any(n > k), step, start)[1:]

    def earliness(values: Values) -> tf.Tensor:
        """Orders the ties. Larger magnitudes come before them all, and smaller ones after."""
        others = tf.where(values.magnitudes > least, size, -1)
        return tf.where(values.magnitudes == least, size - 1 - values.indices, others)

    count = tf.fill([*dimensions(rows)[:-1], 1], size)
    least, count = raised(lambda values: values.magnitudes, count, 8 * integer.size - 1, integer)
    late, _ = raised(earliness, count, (rows.shape[-1] or tf.int32.max).bit_length(), tf.int32)
    return Cutoff(least, size - 1 - late)


def _digits(keys: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(keys, 0, _BASE - 1), tf.int32)


def _next_digit(words: tf.Tensor, count: tf.Tensor, k: tf.Tensor) -> list[tf.Tensor]:
    """The highest that k digits reach, and how many do. At 0 that is still `count`."""

    def step(bit: tf.Tensor, digit: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, ...]:
        left = _reaching(words, digit + bit)
        return bit // 2, tf.where(left >= k, digit + bit, digit), tf.where(left >= k, left, count)

    start = tf.constant(_BASE // 2), tf.zeros_like(count), count
    return tf.while_loop(lambda bit, _, n: (bit > 0) & tf.reduce_any(n > k), step, start)[1:]


def _reaching(words: tf.Tensor, digit: tf.Tensor) -> tf.Tensor:
    """Sliced first, or XLA would store a flag for every value."""
    length = dimensions(words)[-1]
    *flags, rest = (
        tf.bitwise.right_shift(part + (_BASE - digit) * _EACH_BYTE, _DIGIT_BITS) & _EACH_BYTE
        for part in tf.split(words, [length // 32 * 2] * 16 + [length % 32], -1)
    )
    # The product adds a word's bytes up in its highest.
    sums = (part * _EACH_BYTE for part in (functools.reduce(tf.add, flags), rest))
    return sum(tf.reduce_sum(tf.bitwise.right_shift(part, 24), -1, True) for part in sums)
