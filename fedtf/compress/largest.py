"""The k largest magnitudes of each row, exactly, by the route that suits their shape."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fedtf.compress.bisection import cutoffs_of
from fedtf.compress.cutoff import Cutoff, cutoff_of, kth_largest, magnitudes_of, values_of
from fedtf.ops.calls import is_under_vectorized_map, is_under_xla
from fedtf.ops.fused import fused, is_vectorised
from fedtf.ops.shapes import dimensions, trimmed

_LONG_ROW = 2**17
_BLOCK = 8
# Bisection pays if more than one in so many is kept, of rows that are at least this long.
_RARE, _LEAST_BISECTED = 256, 128
# Where only the cutoff is needed, it also beats a sample of rows that fit in the cache, and of
# rows whose digits do if more than one in so many is kept.
_CACHED_ROW, _CACHED_DIGITS, _COMMON = 2**20, 2**23, 16
# `tf.math.top_k` is one op, but its heap is slow for a larger k or a longer row.
_FEW_KEPT, _SHORT_ROW = 128, 2**13

# How many to keep of a row of a given size. A padded row needs room for more.
Count = Callable[[Any], Any]


def largest(rows: tf.Tensor, k_for: Count) -> tf.Tensor:
    """The indices for each of `[devices, rows, values]`, in no order."""
    *leading, size = dimensions(rows)
    k = k_for(size)

    def of_long(row: tf.Tensor) -> tf.Tensor:
        cutoff, candidates = cutoff_of(row, k_for)
        return tf.gather_nd(candidates.indices, tf.where(cutoff.keeps(candidates)))

    if _is_sampled(rows, k):
        return tf.reshape(_for_each_row(of_long, rows, tf.int32), [*leading, k])
    if _is_bisected(rows, k) and not is_under_xla():
        return _largest_by_bisection(rows, k)
    magnitudes = magnitudes_of(rows)
    can_key = magnitudes.dtype == tf.int32 and rows.shape.num_elements()
    if can_key and (k > _FEW_KEPT or size > _SHORT_ROW) and not is_under_xla():
        return _largest_by_blocks(magnitudes, k)
    return tf.math.top_k(magnitudes, k, sorted=False).indices


def has_cutoffs(rows: tf.Tensor, k: Any) -> bool:
    """Whether `only_largest` can take these rows, and is quicker than a scatter."""
    if not _is_sampled(rows, k):
        return _is_bisected(rows, k)
    count, size = rows.shape
    return is_vectorised(size) and not (count == 1 and _is_rare(k, size))


def _is_rare(k: int, size: int) -> bool:
    return _RARE * k < size


def _is_sampled(rows: tf.Tensor, k: Any) -> bool:
    """This shortcut's shapes depend on the values, which XLA and `tf.vectorized_map` forbid."""
    size, is_allowed = rows.shape[-1], not (is_under_xla() or is_under_vectorized_map())
    return size is not None and size >= max(_LONG_ROW, 4 * k) and is_allowed


def _is_bisected(rows: tf.Tensor, k: Any) -> bool:
    """Its time does not fall with k, as that of the other routes does. XLA's own is a sort."""
    if is_under_vectorized_map():  # Its form of a loop that ends early is slow, and XLA refuses it.
        return False
    size, is_large = rows.shape[-1], (rows.shape.num_elements() or 0) >= _LONG_ROW
    return is_large and size >= _LEAST_BISECTED and (not _is_rare(k, size) or is_under_xla())


def only_largest(rows: tf.Tensor, k_for: Count) -> tf.Tensor:
    """Rows that have cutoffs, with zeros for the rest. One pass beats a gather and a scatter."""
    size = rows.shape[-1]
    k = k_for(size)
    if not _is_sampled(rows, k) or size < (_CACHED_DIGITS if _COMMON * k > size else _CACHED_ROW):
        return _bisected(_kept, rows, k)
    types = Cutoff(magnitudes_of(tf.zeros([], rows.dtype)).dtype, tf.int32)
    cutoffs = _for_each_row(lambda row: cutoff_of(row, k_for)[0], rows, types)
    bounds = [tf.reshape(part, [-1, 1]) for part in cutoffs]
    return trimmed(fused(_kept, (), [rows], bounds), size)


def _kept(rows: tf.Tensor, *cutoff: tf.Tensor) -> tf.Tensor:
    return tf.where(_flags(rows, *cutoff), rows, tf.zeros_like(rows))


def _flags(rows: tf.Tensor, *cutoff: tf.Tensor) -> tf.Tensor:
    return Cutoff(*cutoff).keeps(values_of(rows))


def _bisected(use: Callable[..., tf.Tensor], rows: tf.Tensor, k: int) -> tf.Tensor:
    """`use(rows, *cutoffs)`. In one kernel the rows stay in the caches of the same cores."""
    return trimmed(fused(_with_cutoffs, (use,), [rows], [tf.constant(k)]), rows.shape[-1])


def _with_cutoffs(use: Callable[..., tf.Tensor], rows: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    return use(rows, *cutoffs_of(rows, k))


def _largest_by_bisection(rows: tf.Tensor, k: int) -> tf.Tensor:
    *leading, size = rows.shape
    rows = tf.stop_gradient(tf.reshape(rows, [-1, size]))
    flags = _bisected(_flags, rows, k)
    places = tf.reshape(tf.where(tf.reshape(flags, [-1])), [-1, k])
    starts = tf.range(rows.shape[0], dtype=tf.int64)[:, None] * size
    return tf.reshape(tf.cast(places - starts, tf.int32), [*leading, k])


def _for_each_row(function: Callable[[tf.Tensor], Any], rows: tf.Tensor, types: Any) -> Any:
    rows = tf.stop_gradient(tf.reshape(rows, [-1, rows.shape[-1]]))
    if rows.shape[0] == 1:
        return function(tf.reshape(rows, [-1]))
    return tf.map_fn(function, rows, fn_output_signature=types)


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
    places = tf.where(tf.reshape(keys >= kth_largest(keys, k)[..., None], [-1]))
    kept = tf.reshape(tf.gather(tf.reshape(keys, [-1]), places), [*keys.shape[:-1], k])
    return tf.cast(-kept & (2**32 - 1), tf.int32)
