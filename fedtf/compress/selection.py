"""The k largest magnitudes of rows that are short or of unknown size, by TensorFlow's selection."""

from typing import Any

import tensorflow as tf

from fedtf.compress.cutoff import kth_largest, magnitudes_of
from fedtf.ops.calls import is_under_xla

_BLOCK = 8
# `tf.math.top_k` is one op, but its heap is slow for a larger k or a longer row.
_FEW_KEPT, _SHORT_ROW = 128, 2**13


def selected(rows: tf.Tensor, k: Any) -> tf.Tensor:
    """The indices for each of `[devices, rows, values]`."""
    magnitudes = magnitudes_of(rows)
    if magnitudes.dtype == tf.int32:
        if is_under_xla():
            magnitudes = _as_ordinary_floats(magnitudes)
        elif rows.shape.num_elements():
            size = rows.shape[-1]
            if (size if tf.is_tensor(k) else k) > _FEW_KEPT or size > _SHORT_ROW:
                return _largest_by_blocks(magnitudes, k)
    return tf.math.top_k(magnitudes, k, sorted=False).indices


def _as_ordinary_floats(magnitudes: tf.Tensor) -> tf.Tensor:
    """In the same order, with no NaN or subnormal. XLA selects among floats, but sorts integers."""
    centred = magnitudes - 2**30
    sizes = tf.bitcast(tf.abs(centred) + 2**23, tf.float32)
    return tf.where(centred < 0, -sizes, sizes)


def _largest_by_blocks(magnitudes: tf.Tensor, k: Any) -> tf.Tensor:
    """The k largest values lie in the k blocks whose maxima are largest."""
    *leading, size = magnitudes.shape
    if tf.is_tensor(k) or 2 * _BLOCK * k > size:
        return _first_largest(magnitudes, tf.range(size), k)
    padded = tf.pad(magnitudes, [[0, 0], [0, 0], [0, -size % _BLOCK]])
    blocks = tf.reshape(padded, [*leading, -1, _BLOCK])
    best = _first_largest(tf.reduce_max(blocks, -1), tf.range(blocks.shape[2]), k)
    within = tf.reshape(tf.gather(blocks, best, batch_dims=2), [*leading, -1])
    indices = tf.reshape(best[..., None] * _BLOCK + tf.range(_BLOCK), [*leading, -1])
    return _first_largest(within, indices, k)


def _first_largest(magnitudes: tf.Tensor, indices: tf.Tensor, k: Any) -> tf.Tensor:
    """With its index as its lower half no magnitude is tied, so exactly k reach the kth."""
    keys = tf.cast(magnitudes, tf.int64) * 2**32 - tf.cast(indices, tf.int64)
    places = tf.where(tf.reshape(keys >= kth_largest(keys, k)[..., None], [-1]))
    kept = tf.reshape(tf.gather(tf.reshape(keys, [-1]), places), [*keys.shape[:-1], k])
    return tf.cast(-kept & (2**32 - 1), tf.int32)
