"""Compressors that send every value in a few bits, with one scale."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.compress.base import Compressor, Payload
from fedtf.compress.packing import packed, unpacked
from fedtf.compress.schedules import Setting
from fedtf.errors import whole_number
from fedtf.ops import randomness
from fedtf.ops.folds import row_sums
from fedtf.ops.fused import fused
from fedtf.ops.randomness import Purpose
from fedtf.ops.shapes import by_device, dimensions, trimmed
from fedtf.ops.tensors import widened


@dataclass(frozen=True)
class QSGD(Compressor):
    """Rounds each |x| / ‖x‖₂ to a multiple of 1 / levels, without bias (Alistarh et al., 2017).

    A value takes ⌈log₂(2·levels + 1)⌉ bits. If any is not finite, none of the result is.

    >>> QSGD(levels=5)([3.0, -4.0], seed=0).numpy().tolist()
    [3.0, -4.0]
    """

    levels: int = 64

    is_random = is_fusable = is_stackable = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", whole_number("levels", self.levels, 1, 2**15 - 1))

    @cached_property
    def _bits(self) -> int:
        return (2 * self.levels).bit_length()

    @cached_property
    def _setting(self) -> Setting:
        stand_in = self._with(levels=2 ** (self._bits - 1) - 1)  # It keeps the cached bits.
        return Setting(stand_in, "levels", np.float32(self.levels))

    def pack(self, x: tf.Tensor, key: tf.Tensor | None) -> Payload:
        rows = by_device(x)
        dtype = tf.uint16 if self._bits > 8 else tf.uint8
        codes, step = fused(_codes, (dtype,), [rows], [self._most()], key=key)
        return {"codes": packed(self._bits, trimmed(codes, dimensions(rows)[1])), "step": step}

    def unpack(self, payload: Payload, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
        size, codes, step = math.prod(shape[1:]), payload["codes"], payload["step"]
        return unpacked(self._bits, codes, size, _decoded, (dtype,), step, self._most())

    def received(self, x: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        rows = by_device(x)
        return trimmed(fused(_rounded, (), [rows], [self._most()], key=key), dimensions(rows)[1])

    def _most(self) -> tf.Tensor:
        """The levels as a tensor, so that one kernel serves any number of them."""
        return tf.convert_to_tensor(self.levels, tf.float32)


def _codes(
    dtype: tf.DType, rows: tf.Tensor, most: tf.Tensor, key: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    levels, step = _levels(rows, most, key)
    # Floats from 2^23 on end in their integer, which spares a slow cast.
    return tf.cast(tf.bitcast(levels + (most + 2**23), tf.int32) & 0xFFFF, dtype), step


def _decoded(dtype: tf.DType, codes: tf.Tensor, step: tf.Tensor, most: tf.Tensor) -> tf.Tensor:
    return _multiples(dtype, codes - tf.cast(most, codes.dtype), step)


def _rounded(rows: tf.Tensor, most: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    return _multiples(rows.dtype, *_levels(rows, most, key))


def _levels(rows: tf.Tensor, most: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    devices, size = tf.unstack(tf.shape(rows))
    wide, unit = _safe_to_add(rows)
    root = tf.sqrt(row_sums(wide * wide))
    step = tf.cast(root / tf.cast(most, root.dtype) * unit, widened(rows).dtype)
    # The reciprocal of the largest steps would vanish.
    shrink = tf.where(step > 1, tf.ones_like(step) / 4, tf.ones_like(step))
    gain = tf.math.divide_no_nan(tf.ones_like(step), step * shrink)
    steps = tf.cast(widened(rows) * shrink * gain, tf.float32)
    # A stack of a nest's tensors has a key for each row instead.
    lanes = tf.range(devices)[:, None] if key.shape.rank == 1 else 0
    draws = randomness.uniform(Purpose.LEVELLING, key, size, lanes)
    floor = tf.floor(steps)
    return _clipped(tf.where(draws < steps - floor, floor + 1, floor), most), step


def _multiples(dtype: tf.DType, levels: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    values = tf.cast(levels, step.dtype) * step
    # Rounding up must not take a finite value to infinity. 0 times a bad step is NaN.
    return tf.cast(_clipped(values, tf.constant(float(dtype.max), values.dtype)) + 0 * step, dtype)


def _clipped(values: tf.Tensor, most: tf.Tensor) -> tf.Tensor:
    """Two instructions, since unlike `tf.clip_by_value` it does not keep NaN."""
    values = tf.where(values < most, values, most)
    return tf.where(values > -most, values, -most)


@dataclass(frozen=True)
class Sign(Compressor):
    """One bit a value, scaled by the mean magnitude (Karimireddy et al., 2019). 0 is positive.

    >>> Sign()([1.0, -3.0]).numpy().tolist()
    [2.0, -2.0]
    """

    is_fusable = is_stackable = True

    def pack(self, x: tf.Tensor, key: tf.Tensor | None) -> Payload:
        rows = by_device(x)
        size = dimensions(rows)[1]
        signs, scale = fused(_signs, (), [rows], [tf.cast(size, tf.float64)])
        return {"signs": packed(1, trimmed(signs, size)), "scale": scale}

    def unpack(self, payload: Payload, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
        size = math.prod(shape[1:])
        return unpacked(1, payload["signs"], size, _signed, (dtype,), payload["scale"])

    def received(self, x: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        rows = by_device(x)
        size = dimensions(rows)[1]
        return trimmed(fused(_signed_means, (), [rows], [tf.cast(size, tf.float64)]), size)


def _signs(rows: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.cast(rows < 0, tf.uint8), _mean_magnitude(rows, size)


def _signed(dtype: tf.DType, signs: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(signs == 1, -scale, scale), dtype)


def _signed_means(rows: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return _signed(rows.dtype, *_signs(rows, size))


def _mean_magnitude(rows: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    wide, unit = _safe_to_add(rows)
    mean = row_sums(tf.abs(wide)) / tf.maximum(size, 1) * unit
    return tf.cast(mean, widened(rows).dtype)


def _safe_to_add(rows: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """The rows as float64 multiples of a unit, whose squares neither overflow nor vanish."""
    if rows.dtype != tf.float64:
        return tf.cast(rows, tf.float64), 1.0
    largest = tf.reduce_max(tf.abs(rows), 1, keepdims=True)
    one = tf.ones_like(largest)
    unit = tf.where(
        largest > 2.0**400, one * 2.0**600, tf.where(largest < 2.0**-400, one * 2.0**-600, one)
    )
    return rows / unit, unit
