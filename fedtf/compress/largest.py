"""Finds the k largest magnitudes exactly, looking closely at only a few of a long row's values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.ops.calls import is_under_xla
from fedtf.ops.folds import running_totals
from fedtf.ops.fused import fused
from fedtf.ops.shapes import dimensions
from fedtf.ops.tensors import widened

_LONG_ROW = 2**17
_SAMPLE = 2**13
_BLOCK = 8
# `tf.math.top_k` is one op, but its heap is slow for a larger k.
_FEW_KEPT = 128


def largest(rows: tf.Tensor, k_for: Callable[[Any], Any]) -> tf.Tensor:
    """The indices for each of `[devices, rows, values]`, in no order.

    `k_for(size)` is how many, since a padded row needs room for more.
    """
    size, k = rows.shape[-1], k_for(dimensions(rows)[-1])
    # XLA has no use for the shortcuts, whose shapes depend on the values.
    has_shortcuts = size is not None and not is_under_xla()
    if not has_shortcuts or size < _LONG_ROW or 4 * k > size:
        magnitudes = _magnitudes(rows)
        can_key = magnitudes.dtype == tf.int32 and rows.shape.num_elements()
        if has_shortcuts and can_key and k > _FEW_KEPT:
            return _largest_by_blocks(magnitudes, k)
        return tf.math.top_k(magnitudes, k, sorted=False).indices
    of_row = functools.partial(_largest_of_long, k_for)
    if rows.shape[:2] == [1, 1]:
        return tf.reshape(of_row(tf.reshape(rows, [-1])), [1, 1, k])
    found = tf.map_fn(of_row, tf.reshape(rows, [-1, size]), fn_output_signature=tf.int32)
    return tf.reshape(found, [*dimensions(rows)[:2], k])


def _magnitudes(x: tf.Tensor) -> tf.Tensor:
    """Integers in the order of the floats' magnitudes, with NaN above infinity."""
    integer = tf.int64 if x.dtype == tf.float64 else tf.int32
    return tf.bitcast(widened(x), integer) & integer.max


def _largest_by_blocks(magnitudes: tf.Tensor, k: int) -> tf.Tensor:
    """The k largest values lie in the k blocks whose maxima are largest."""
    *leading, size = magnitudes.shape
    if 2 * _BLOCK * k > size:
        return _first_largest(magnitudes, tf.range(size), k)
    padded = tf.pad(magnitudes, [[0, 0], [0, 0], [0, -size % _BLOCK]])
    blocks = tf.reshape(padded, [*leading, -1, _BLOCK])
    best = _first_largest(tf.reduce_max(blocks, -1), tf.range(blocks.shape[2]), k)
    within = tf.reshape(tf.gather(blocks, best, batch_dims=2), [*leading, -1])
    indices = tf.reshape(best[..., None] * _BLOCK + tf.range(_BLOCK), [*leading, -1])
    return _first_largest(within, indices, k)


def _first_largest(magnitudes: tf.Tensor, indices: tf.Tensor, k: int) -> tf.Tensor:
    """With its index as its lower half no magnitude is tied, so exactly k reach the kth."""
    keys = tf.cast(magnitudes, tf.int64) * 2**32 - tf.cast(indices, tf.int64)
    places = tf.where(tf.reshape(keys >= _kth_largest(keys, k)[..., None], [-1]))
    kept = tf.reshape(tf.gather(tf.reshape(keys, [-1]), places), [*keys.shape[:-1], k])
    return tf.cast(-kept & (2**32 - 1), tf.int32)


def _largest_of_long(k_for: Callable[[Any], Any], row: tf.Tensor) -> tf.Tensor:
    """Selects among the values above a threshold from a sample, or if that fails among all."""
    size, k = row.shape[0], k_for(row.shape[0])
    # Steps of the golden ratio, which no layout of a weight matrix lines up with.
    spots = np.sort(np.arange(_SAMPLE) * 0.6180339887498949 % 1 * size).astype(np.int32)
    sample = _magnitudes(tf.gather(row, spots))
    threshold = _kth_largest(sample, int(_with_margin(k / size * _SAMPLE)))
    indices, magnitudes, count = fused(_above, (k_for,), [row], [threshold])
    indices, magnitudes = tf.cond(
        (count >= k) & (count <= tf.size(indices)),
        lambda: (indices, magnitudes),
        lambda: (tf.range(size), _magnitudes(row)),
    )
    least = _kth_largest(magnitudes, k)
    above = tf.gather_nd(indices, tf.where(magnitudes > least))
    tied = tf.gather_nd(indices, tf.where(magnitudes == least))
    first_tied = -tf.math.top_k(-tied, k - tf.size(above)).values
    return tf.concat([above, first_tied], 0)


def _with_margin(count: Any) -> Any:
    """Three standard deviations more, for a count of rare events."""
    return count + 3 * count**0.5 + 4


def _kth_largest(values: tf.Tensor, k: int) -> tf.Tensor:
    return tf.raw_ops.NthElement(input=values, n=k - 1, reverse=True)


def _above(k_for: Callable[[Any], Any], row: tf.Tensor, threshold: tf.Tensor) -> Any:
    """The indices and magnitudes above the threshold, in a fixed number of slots, and their count.

    Spare slots have the magnitude −1.
    """
    size = row.shape[0]
    room = _with_margin(_with_margin(k_for(size) / size * _SAMPLE)) * size / _SAMPLE
    slots = tf.range(math.ceil(room / 8) * 8)

    # Bit b of word w flags value w of slice b, so that every step works on long runs. Slices of an
    # odd number of cache lines do not evict each other, and the last ones overlap to fit.
    words, flags = size // 1024 * 32 + 48, 0
    for bit in range(32):
        start = min(bit * words, size - words)
        is_above = _magnitudes(row[start : start + words]) > threshold
        if start < bit * words:
            is_above &= tf.range(words) >= bit * words - start
        flags += tf.where(is_above, np.uint32(1 << bit), np.uint32(0))

    ends = running_totals(_bits_set(flags))
    word = running_totals(tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, tf.size(slots)))
    word = tf.minimum(word, words - 1)
    bit = _set_bit(tf.gather(flags, word), tf.gather(ends, word) - slots)
    indices = tf.minimum(bit * words, size - words) + word
    magnitudes = _magnitudes(tf.gather(row, indices))
    return indices, tf.where(slots < ends[-1], magnitudes, -tf.ones_like(magnitudes)), ends[-1]


def _bits_set(words: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.raw_ops.PopulationCount(x=words), tf.int32)


def _set_bit(words: tf.Tensor, rank: tf.Tensor) -> tf.Tensor:
    """The place of each word's `rank`th highest set bit, by bisection."""
    place = tf.zeros_like(words)
    for step in (16, 8, 4, 2, 1):
        is_higher = _bits_set(tf.bitwise.right_shift(words, place + step)) >= rank
        place += tf.cast(is_higher, words.dtype) * step
    return tf.cast(place, tf.int32)
