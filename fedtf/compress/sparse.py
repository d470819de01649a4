"""Compressors that send a few values, with their indices."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.compress.base import Compressor, Payload
from fedtf.compress.largest import has_cutoffs, largest, only_largest
from fedtf.compress.message import check_fits
from fedtf.compress.schedules import Setting
from fedtf.errors import FedtfError, whole_number
from fedtf.ops import randomness
from fedtf.ops.folds import is_long, row_sums
from fedtf.ops.fused import fused, fused_if_common
from fedtf.ops.randomness import Purpose
from fedtf.ops.shapes import by_device, dimensions, trimmed
from fedtf.ops.tensors import checked, widened

_LONG_ROW = 2**15
# From this many values on, XLA's gather and scatter are the quicker: they overlap their waits.
_PAST_THE_CACHE = 2**21


@dataclass(frozen=True)
class _Count:
    """How many of a row to keep. Equal ones share their kernels, as bound methods would not."""

    k: Any
    fraction: Any

    def __call__(self, size: Any) -> Any:
        if not any(map(tf.is_tensor, (size, self.k, self.fraction))):
            return min(size, self.k or max(1, round(size * self.fraction)))
        if self.k is not None:
            return tf.minimum(size, self.k)
        share = tf.cast(tf.round(tf.cast(size, tf.float64) * self.fraction), tf.int32)
        return tf.minimum(size, tf.maximum(1, share))


@dataclass(frozen=True)
class _Sparse(Compressor):
    k: int | None = None
    fraction: float | None = None
    axis: int | None = None

    is_stackable = True

    def __post_init__(self) -> None:
        if (self.k is None) == (self.fraction is None):
            raise FedtfError(f"{type(self).__name__} takes either k= or fraction=.")
        if self.k is not None:
            object.__setattr__(self, "k", min(whole_number("k", self.k, 1), tf.int32.max))
        elif isinstance(self.fraction, Real) and 0 < self.fraction <= 1:
            object.__setattr__(self, "fraction", float(self.fraction))
        else:
            raise FedtfError(f"fraction must be above 0 and at most 1, not {self.fraction!r}.")

    def choose(self, rows: tf.Tensor, k: Any, key: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """`k` values and their indices, from each of `[devices, rows, values]`."""
        raise NotImplementedError

    def pack(self, x: tf.Tensor, key: tf.Tensor | None) -> Payload:
        if self.axis is None:
            lined_up = by_device(x)
        else:
            lined_up = tf.transpose(x, self._axis_last(x.shape.rank))
        devices, *others, size = dimensions(lined_up)
        k = self._count(size)
        chosen = self.choose(tf.reshape(lined_up, [devices, math.prod(others), size]), k, key)
        values, indices = (tf.reshape(part, [devices, *others, k]) for part in chosen)
        if self.axis is not None:
            back = np.argsort(self._axis_last(x.shape.rank))
            values, indices = tf.transpose(values, back), tf.transpose(indices, back)
        return {"values": values, "indices": indices}

    def unpack(self, payload: Payload, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
        indices = payload["indices"]
        check_fits(indices, [None] * (2 if self.axis is None else len(shape)))
        if self.axis is None:
            before, size, after = shape[0], math.prod(shape[1:]), 1
        else:
            axis = self._axis_last(len(shape))[-1]
            before, size, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        if tf.is_tensor(before * after) or before * after != 1:
            indices = tf.reshape(indices, [before, self._count(size), after])
            indices = (tf.range(before)[:, None, None] * size + indices) * after + tf.range(after)
        return _scattered(before * size * after, tf.reshape(indices, [-1, 1]), payload["values"])

    @property
    def _count(self) -> _Count:
        return _Count(self.k, self.fraction)

    @cached_property
    def _setting(self) -> Setting:
        if self.k is not None:
            return Setting(self._with(k=1), "k", np.int32(self.k))
        return Setting(self._with(fraction=1), "fraction", np.float64(self.fraction))

    def _axis_last(self, rank: int) -> list[int]:
        """The order of axes that puts ours last. `axis` counts within one device's tensor."""
        axis = 1 + whole_number("axis", self.axis, 1 - rank, rank - 2) % (rank - 1)
        return [other for other in range(rank) if other != axis] + [axis]


@dataclass(frozen=True)
class TopK(_Sparse):
    """The k values of largest magnitude, of the whole tensor or along `axis` (Stich et al., 2018).

    Of equal magnitudes the first is kept. NaN counts as the largest, so it stays visible.

    >>> TopK(k=2)([1.0, -3.0, 2.0, 2.0]).numpy().tolist()
    [0.0, -3.0, 2.0, 0.0]
    """

    def choose(self, rows: tf.Tensor, k: Any, key: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        indices = largest(rows, self._count)
        return _picked(rows, indices), indices

    def received(self, x: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        rows = by_device(x)
        if self.axis is None and has_cutoffs(rows, self._count(dimensions(rows)[1])):
            return only_largest(rows, self._count)
        return super().received(x, key)


@dataclass(frozen=True)
class RandomK(_Sparse):
    """k random values. One seed picks the same indices on every device.

    It does not rescale, unless `rescale` is set: then the values are multiplied by size / k, which
    makes it unbiased. If any value is not finite, all that is sent is NaN.
    """

    rescale: bool = field(default=False, kw_only=True)

    is_random = True

    def choose(self, rows: tf.Tensor, k: Any, key: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        devices, count, size = dimensions(rows)
        indices = tf.broadcast_to(_drawn(count, size, k, key), [devices, count, k])
        values = widened(_picked(rows, indices))
        if self.rescale:
            values *= tf.cast(size, values.dtype) / tf.cast(k, values.dtype)
        zero_or_nan = fused(_zero_if_finite, (), [rows]) if is_long(rows) else _zero_if_finite(rows)
        return tf.cast(values + zero_or_nan, rows.dtype), indices

    def received(self, x: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        """A long row takes one kernel for all its steps. XLA would sort a short row's lots."""
        size = x.shape[1:].num_elements() or 0
        if self.axis is None and size >= _LONG_ROW and not tf.is_tensor(self._count(size)):
            return fused_if_common(Compressor.received, (self,), [x, key])
        return super().received(x, key)


def _scattered(size: Any, places: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    # The size goes in as a shape, so that it counts towards the sizes that are compiled.
    blank, values = tf.zeros([size, 0]), tf.reshape(values, [-1])
    if tf.is_tensor(size) or size < _PAST_THE_CACHE:
        return _to_dense(blank, places, values)
    inside = tf.reduce_all((places >= 0) & (places < size))
    places = checked(places, inside, "A message's indices are outside its tensor.")
    return fused_if_common(_among_zeros, (), [blank, places, values], _to_dense)


def _to_dense(blank: tf.Tensor, places: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Twice as quick as `scatter_nd`, which has to allow for an index that repeats."""
    return tf.raw_ops.SparseToDense(
        sparse_indices=places,
        output_shape=dimensions(blank)[:1],
        sparse_values=values,
        default_value=tf.zeros([], values.dtype),
        validate_indices=False,
    )


def _among_zeros(blank: tf.Tensor, places: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(tf.zeros(blank.shape[:1], values.dtype), places, values)


def _picked(rows: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    if (rows.shape.num_elements() or 0) >= _PAST_THE_CACHE:
        return fused_if_common(_gathered, (), [rows, indices])
    return _gathered(rows, indices)


def _gathered(rows: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    if rows.shape[:2] == [1, 1]:  # The usual case has a quicker kernel.
        return tf.gather(tf.reshape(rows, [-1]), indices)
    return tf.gather(rows, indices, batch_dims=2)


def _drawn(count: Any, size: Any, k: Any, key: tf.Tensor) -> tf.Tensor:
    """`[count, k]` indices, which do not depend on whether a graph knows the size."""

    def by_shuffle() -> tf.Tensor:
        blank, sizes = tf.zeros([count, k], tf.int8), tf.convert_to_tensor([size, k])
        return trimmed(fused(_first_of_shuffle, (), [blank], [sizes], key=key), k)

    def by_lots() -> tf.Tensor:
        lots = fused(_lots, (), [tf.zeros([count, size], tf.int8)], key=key)
        return tf.math.top_k(trimmed(lots, size), k).indices

    if tf.is_tensor(size):
        return tf.cond(size >= _LONG_ROW, by_shuffle, by_lots)
    return by_shuffle() if size >= _LONG_ROW else by_lots()


def _lots(blank: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    count, size = tf.unstack(tf.shape(blank))
    return tf.bitcast(
        randomness.words(Purpose.CHOOSING, key[..., None], size, tf.range(count)[:, None]), tf.int32
    )


def _first_of_shuffle(blank: tf.Tensor, sizes: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """For each row, the first k of a random order of range(size), with work for only those."""
    count, width = tf.unstack(tf.shape(blank))
    places = tf.minimum(tf.range(width), sizes[1] - 1)
    places = tf.broadcast_to(places, [*key.shape[1:-1], count, width])
    return randomness.shuffled_places(key[..., None], places, sizes[0], tf.range(count)[:, None])


def _zero_if_finite(rows: tf.Tensor) -> tf.Tensor:
    return row_sums(0 * widened(rows))
