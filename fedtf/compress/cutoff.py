"""Finds exactly where a long row's k largest magnitudes end, looking closely at only a few.

A sample gives a threshold that leaves somewhat more than k candidates. Their histogram gives the
narrow band that holds the kth. Only that band is left for TensorFlow's selection, which is slow.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedtf.compress.compaction import flagged
from fedtf.ops.folds import counts_up_to
from fedtf.ops.fused import fused
from fedtf.ops.tensors import widened

_SAMPLE = 2**13
# The bands span eight doublings above the threshold. The last also has all that is larger.
_BANDS, _BANDS_IN_A_DOUBLING = 2048, 256


class Values(NamedTuple):
    indices: tf.Tensor
    magnitudes: tf.Tensor

    def where(self, flags: tf.Tensor) -> Values:
        places = tf.reshape(tf.where(flags), [-1])
        return Values(*(tf.gather(part, places) for part in self))


class Cutoff(NamedTuple):
    least: tf.Tensor
    last: tf.Tensor  # The last index at which a magnitude of `least` is kept.

    def keeps(self, values: Values) -> tf.Tensor:
        is_late = tf.cast(values.indices > self.last, values.magnitudes.dtype)
        return values.magnitudes - is_late >= self.least


def magnitudes_of(x: tf.Tensor) -> tf.Tensor:
    """Integers in the order of the floats' magnitudes, with NaN above infinity."""
    integer = tf.int64 if x.dtype == tf.float64 else tf.int32
    return tf.bitcast(widened(x), integer) & integer.max


def values_of(rows: tf.Tensor) -> Values:
    return Values(tf.range(tf.shape(rows)[-1]), magnitudes_of(rows))


def kth_largest(values: tf.Tensor, k: Any) -> tf.Tensor:
    return tf.raw_ops.NthElement(input=values, n=k - 1, reverse=True)


def cutoff_of(row: tf.Tensor, k_for: Callable[[Any], Any]) -> tuple[Cutoff, Values]:
    """The cutoff, and candidates among which is all that it keeps."""
    size, k = row.shape[0], k_for(row.shape[0])
    # Steps of the golden ratio, which no layout of a weight matrix lines up with.
    spots = np.sort(np.arange(_SAMPLE) * 0.6180339887498949 % 1 * size).astype(np.int32)
    sample = magnitudes_of(tf.gather(row, spots))
    threshold = kth_largest(sample, int(_with_margin(k / size * _SAMPLE)))
    *found, in_band, count, wanted = fused(_narrowed, (k_for,), [row], [threshold, tf.constant(k)])

    def filled_with_zeros() -> tuple[Values, Values, tf.Tensor]:
        """As for an embedding's gradient. The first k values hold enough zeros."""
        start = values_of(row[:k])
        zeros = start.where(start.magnitudes == 0)
        return Values(*(tf.concat(parts, 0) for parts in zip(found, zeros))), zeros, k - count

    candidates, band, wanted = tf.cond(
        wanted > 0,
        lambda: (Values(*found), Values(*found).where(in_band), wanted),
        lambda: tf.cond(
            (threshold == 0) & (count < k),
            filled_with_zeros,
            lambda: (values_of(row), values_of(row), tf.constant(k)),
        ),
    )
    least = kth_largest(band.magnitudes, wanted)
    wanted -= tf.reduce_sum(tf.cast(band.magnitudes > least, tf.int32))
    tied = band.where(band.magnitudes == least).indices
    return Cutoff(least, tf.raw_ops.NthElement(input=tied, n=wanted - 1)), candidates


def _with_margin(count: Any) -> Any:
    """Three standard deviations more, for a count of rare events."""
    return count + 3 * count**0.5 + 4


def _narrowed(
    k_for: Callable[[Any], Any], row: tf.Tensor, threshold: tf.Tensor, k: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """The candidates, which are in the kth's band, their count, and how many of the band to keep.

    That is 0 if the sample misled, so that the candidates are too few or too many.
    """
    size = row.shape[0]
    room = _with_margin(_with_margin(k_for(size) / size * _SAMPLE)) * size / _SAMPLE
    (indices, magnitudes), count = _above(row, threshold, math.ceil(room / 8) * 8)
    width = 2 ** np.finfo(widened(row).dtype.as_numpy_dtype).nmant // _BANDS_IN_A_DOUBLING
    heights = tf.minimum((magnitudes - threshold) // width, _BANDS - 1)
    bands = _BANDS - 1 - tf.cast(heights, tf.int32)  # Largest first. Spare slots fall outside.
    totals = counts_up_to(bands, _BANDS)
    band = tf.reduce_sum(tf.cast(totals < k, tf.int32))
    wanted = k - tf.reduce_max(tf.where(totals < k, totals, 0))
    is_enough = (count >= k) & (count <= tf.size(indices))
    return indices, magnitudes, bands == band, count, tf.where(is_enough, wanted, 0)


def _above(row: tf.Tensor, threshold: tf.Tensor, room: int) -> tuple[Values, tf.Tensor]:
    """The values above the threshold, and their count. Spare slots have the magnitude −1."""
    indices, count = flagged(
        lambda start, end: magnitudes_of(row[start:end]) > threshold, row.shape[0], room
    )
    magnitudes = magnitudes_of(tf.gather(row, indices))
    magnitudes = tf.where(tf.range(room) < count, magnitudes, -tf.ones_like(magnitudes))
    return Values(indices, magnitudes), count
