"""The k largest magnitudes of each row, exactly, by the route that suits their shape."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fedtf.compress.bisection import cutoffs_of
from fedtf.compress.compaction import flagged
from fedtf.compress.cutoff import Cutoff, cutoff_of, magnitudes_of, values_of
from fedtf.compress.selection import selected
from fedtf.ops.calls import is_op_by_op, is_under_xla, specs_of, traced
from fedtf.ops.folds import LONG
from fedtf.ops.fused import fused, is_steady, is_vectorised
from fedtf.ops.shapes import dimensions, trimmed

# Bisection pays if more than one in so many is kept, of rows that are at least this long.
_RARE, _LEAST_BISECTED = 256, 128
# Where only the cutoff is needed, it also beats a sample of rows that fit in the cache, and of
# rows whose digits do if more than one in so many is kept.
_CACHED_ROW, _CACHED_DIGITS, _COMMON = 2**20, 2**23, 16
# Under XLA the only other route is a heap of k values.
_LARGEST_HEAP = 2**11

# How many to keep of a row of a given size. A padded row needs room for more.
Count = Callable[[Any], Any]


def largest(rows: tf.Tensor, k_for: Count) -> tf.Tensor:
    """The indices for each of `[devices, rows, values]`, in no order."""
    *leading, size = dimensions(rows)
    k = k_for(size)
    if _is_sampled(rows, k):
        return tf.reshape(_for_each_row(_sampled_indices, k_for, rows, tf.int32), [*leading, k])
    if _is_bisected(rows, k):
        return _largest_by_bisection(rows, k)
    if rows.shape.is_fully_defined() or is_under_xla():
        return selected(rows, k)
    is_long = (tf.size(rows, tf.int64) >= LONG) & (size >= _LEAST_BISECTED)
    return tf.cond(is_long, lambda: _largest_by_bisection(rows, k), lambda: selected(rows, k))


def has_cutoffs(rows: tf.Tensor, k: Any) -> bool:
    """Whether `only_largest` can take these rows, and is quicker than a scatter."""
    if not _is_sampled(rows, k):
        return _is_bisected(rows, k)
    count, size = rows.shape
    return is_vectorised(size) and not (count == 1 and _is_rare(k, size))


def _is_rare(k: int, size: int) -> bool:
    return _RARE * k < size


def _is_sampled(rows: tf.Tensor, k: Any) -> bool:
    """This shortcut's shapes depend on the values, which XLA forbids."""
    if tf.is_tensor(k) or is_under_xla() or is_op_by_op.get():
        return False
    return rows.shape[-1] >= max(LONG, 4 * k)


def _is_bisected(rows: tf.Tensor, k: Any) -> bool:
    """Its time does not fall with k, as that of the other routes does."""
    size, total = rows.shape[-1], rows.shape.num_elements()
    if not total or size < _LEAST_BISECTED:
        return False
    if is_op_by_op.get():  # It is the one quick route whose kernel serves every k.
        return total >= LONG and is_steady(cutoffs_of, size, total // size)
    if is_under_xla():
        return total >= LONG or k > _LARGEST_HEAP
    return total >= LONG and (tf.is_tensor(k) or not _is_rare(k, size))


def only_largest(rows: tf.Tensor, k_for: Count) -> tf.Tensor:
    """Rows that have cutoffs, with zeros for the rest. One pass beats a gather and a scatter."""
    size = rows.shape[-1]
    k = k_for(size)
    if not _is_sampled(rows, k) or size < (_CACHED_DIGITS if _COMMON * k > size else _CACHED_ROW):
        return _bisected(_kept, rows, k)
    types = Cutoff(magnitudes_of(tf.zeros([], rows.dtype)).dtype, tf.int32)
    cutoffs = _for_each_row(_sampled_cutoff, k_for, rows, types)
    bounds = [tf.reshape(part, [-1, 1]) for part in cutoffs]
    return trimmed(fused(_kept, (), [rows], bounds), size)


def _kept(rows: tf.Tensor, *cutoff: tf.Tensor) -> tf.Tensor:
    return tf.where(_flags(rows, *cutoff), rows, tf.zeros_like(rows))


def _flags(rows: tf.Tensor, *cutoff: tf.Tensor) -> tf.Tensor:
    return Cutoff(*cutoff).keeps(values_of(rows))


def _bisected(use: Callable[..., tf.Tensor], rows: tf.Tensor, k: Any) -> tf.Tensor:
    """`use(rows, *cutoffs)`. In one kernel the rows stay in the caches of the same cores."""
    k = tf.convert_to_tensor(k)
    if is_under_xla():  # It is all one kernel there, and a gradient can pass the loops by.
        return use(rows, *fused(cutoffs_of, (), [tf.stop_gradient(rows)], [k]))
    with is_op_by_op.set(False):  # `_is_bisected` has found the kernel steady.
        return trimmed(fused(_with_cutoffs, (use,), [rows], [k]), dimensions(rows)[-1])


def _with_cutoffs(use: Callable[..., tf.Tensor], rows: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    return use(rows, *cutoffs_of(rows, k))


def _largest_by_bisection(rows: tf.Tensor, k: Any) -> tf.Tensor:
    *leading, size = dimensions(rows)
    count = math.prod(leading)
    flags = _bisected(_flags, tf.stop_gradient(tf.reshape(rows, [count, size])), k)
    if is_under_xla():
        indices, _ = flagged(lambda start, end: flags[:, start:end], size, count * k)
    else:
        # The slice fixes the size, for XLA, should it compile a graph that was traced outside it.
        places = tf.slice(tf.where(tf.reshape(flags, [-1])), [0, 0], [count * k, 1])
        places = tf.reshape(places, [count, k])
        starts = tf.cast(tf.range(count), tf.int64) * tf.cast(size, tf.int64)
        indices = tf.cast(places - starts[:, None], tf.int32)
    return tf.reshape(indices, [*leading, k])


def _sampled_cutoff(k_for: Count, row: tf.Tensor) -> Cutoff:
    return cutoff_of(row, k_for)[0]


def _sampled_indices(k_for: Count, row: tf.Tensor) -> tf.Tensor:
    cutoff, candidates = cutoff_of(row, k_for)
    indices = tf.gather_nd(candidates.indices, tf.where(cutoff.keeps(candidates)))
    return tf.reshape(indices, [k_for(row.shape[0])])


def _for_each_row(function: Callable[..., Any], k_for: Count, rows: tf.Tensor, types: Any) -> Any:
    """Each row is one call, which hides from `tf.vectorized_map` the shapes that vary."""

    def of_row(row: tf.Tensor) -> Any:
        return traced(function, (k_for,), specs_of([row]), False)([row])

    rows = tf.stop_gradient(tf.reshape(rows, [-1, rows.shape[-1]]))
    if rows.shape[0] == 1:
        return of_row(tf.reshape(rows, [-1]))
    return tf.map_fn(of_row, rows, fn_output_signature=types)
