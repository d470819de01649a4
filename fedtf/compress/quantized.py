"""Compressors that send every value in a few bits, with one scale."""

import math
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from fedtf.compress.base import Compressor, Payload
from fedtf.errors import whole_number
from fedtf.ops import randomness
from fedtf.ops.folds import row_sums
from fedtf.ops.fused import fused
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

    is_random = is_fusable = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", whole_number("levels", self.levels, 1, 2**15 - 1))

    @property
    def _bits(self) -> int:
        return (2 * self.levels).bit_length()

    def pack(self, x: tf.Tensor, key: tf.Tensor | None) -> Payload:
        rows = by_device(x)
        codes, step = fused(QSGD._codes, (self,), [rows], key=key)
        if 8 % self._bits:  # By itself, since XLA does not vectorise draws that straddle bytes.
            codes = fused(_pack_bits, (self._bits,), [codes])
        return {"codes": trimmed(codes, _bytes_for(dimensions(rows)[1], self._bits)), "step": step}

    def unpack(self, payload: Payload, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
        values = fused(QSGD._unpacked, (self, dtype), [payload["codes"]], [payload["step"]])
        return trimmed(values, math.prod(shape[1:]))

    def received(self, x: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        rows = by_device(x)
        return trimmed(fused(QSGD._rounded, (self,), [rows], key=key), dimensions(rows)[1])

    def _codes(self, rows: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        levels, step = self._levels(rows, key)
        # Floats from 2^23 on end in their integer, which spares a slow cast.
        codes = tf.bitcast(levels + (self.levels + 2**23), tf.int32) & 0xFFFF
        return tf.cast(codes, tf.uint16) if 8 % self._bits else _pack_bits(self._bits, codes), step

    def _unpacked(self, dtype: tf.DType, codes: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        return _multiples(dtype, _unpack_bits(self._bits, codes) - self.levels, step)

    def _rounded(self, rows: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        return _multiples(rows.dtype, *self._levels(rows, key))

    def _levels(self, rows: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        devices, size = tf.unstack(tf.shape(rows))
        wide, unit = _safe_to_add(rows)
        root = tf.sqrt(row_sums(wide * wide))
        step = tf.cast(root / self.levels * unit, widened(rows).dtype)
        # The reciprocal of the largest steps would vanish.
        shrink = tf.where(step > 1, tf.ones_like(step) / 4, tf.ones_like(step))
        gain = tf.math.divide_no_nan(tf.ones_like(step), step * shrink)
        steps = tf.cast(widened(rows) * shrink * gain, tf.float32)
        draws = randomness.uniform(key, size, tf.range(devices)[:, None])
        floor = tf.floor(steps)
        return _clipped(tf.where(draws < steps - floor, floor + 1, floor), self.levels), step


def _multiples(dtype: tf.DType, levels: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    values = tf.cast(levels, step.dtype) * step
    # Rounding up must not take a finite value to infinity. 0 times a bad step is NaN.
    return tf.cast(_clipped(values, dtype.max) + 0 * step, dtype)


def _clipped(values: tf.Tensor, bound: Any) -> tf.Tensor:
    """Two instructions, since unlike `tf.clip_by_value` it does not keep NaN."""
    most = tf.constant(float(bound), values.dtype)
    values = tf.where(values < most, values, most)
    return tf.where(values > -most, values, -most)


@dataclass(frozen=True)
class Sign(Compressor):
    """One bit a value, scaled by the mean magnitude (Karimireddy et al., 2019). 0 is positive.

    >>> Sign()([1.0, -3.0]).numpy().tolist()
    [2.0, -2.0]
    """

    is_fusable = True

    def pack(self, x: tf.Tensor, key: tf.Tensor | None) -> Payload:
        rows = by_device(x)
        size = dimensions(rows)[1]
        signs, scale = fused(_packed_signs, (), [rows], [tf.cast(size, tf.float64)])
        return {"signs": trimmed(signs, _bytes_for(size, 1)), "scale": scale}

    def unpack(self, payload: Payload, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
        values = fused(_unpacked_signs, (dtype,), [payload["signs"]], [payload["scale"]])
        return trimmed(values, math.prod(shape[1:]))

    def received(self, x: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        rows = by_device(x)
        size = dimensions(rows)[1]
        return trimmed(fused(_signed_means, (), [rows], [tf.cast(size, tf.float64)]), size)


def _packed_signs(rows: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return _pack_bits(1, rows < 0), _mean_magnitude(rows, size)


def _unpacked_signs(dtype: tf.DType, signs: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(_unpack_bits(1, signs) == 1, -scale, scale), dtype)


def _signed_means(rows: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    scale = _mean_magnitude(rows, size)
    return tf.cast(tf.where(rows < 0, -scale, scale), rows.dtype)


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


# Codes are packed in the smallest groups that fill whole bytes, lowest bits first.


def _group(bits: int) -> tuple[int, int]:
    """How many codes a group holds, and how many bytes."""
    return 8 // math.gcd(bits, 8), bits // math.gcd(bits, 8)


def _bytes_for(size: Any, bits: int) -> Any:
    codes, group_bytes = _group(bits)
    return -(-size // codes) * group_bytes


def _pack_bits(bits: int, codes: tf.Tensor) -> tf.Tensor:
    return tf.cast(_regrouped(tf.cast(codes, tf.int32), bits, 8, *_group(bits)), tf.uint8)


def _unpack_bits(bits: int, packed: tf.Tensor) -> tf.Tensor:
    return _regrouped(tf.cast(packed, tf.int32), 8, bits, *_group(bits)[::-1])


def _regrouped(numbers: tf.Tensor, old: int, new: int, old_count: int, new_count: int) -> tf.Tensor:
    """Each `old_count` numbers of `old` bits as `new_count` numbers of `new` bits."""
    if old == new:
        return numbers
    devices, size = tf.unstack(tf.shape(numbers))
    groups = -(-size // old_count)
    padded = tf.pad(numbers, [[0, 0], [0, groups * old_count - size]])
    grouped = tf.reshape(padded, [devices, groups, old_count])
    if old_count == 1:
        news = tf.bitwise.right_shift(grouped, tf.range(new_count) * new)
    elif new_count == 1:
        news = tf.reduce_sum(tf.bitwise.left_shift(grouped, tf.range(old_count) * old), 2)
    else:
        olds = tf.unstack(grouped, old_count, 2)
        news = tf.stack([_bits_at(olds, old, n * new, new) for n in range(new_count)], 2)
    return tf.reshape(news & (2**new - 1), [devices, groups * new_count])


def _bits_at(numbers: list[tf.Tensor], width: int, start: int, count: int) -> tf.Tensor:
    """Of numbers laid end to end, at least `count` bits from `start` on."""
    first, *rest = numbers[start // width : -(-(start + count) // width)]
    bits = tf.bitwise.right_shift(first, start % width)
    for place, number in enumerate(rest, 1):
        bits |= tf.bitwise.left_shift(number, place * width - start % width)
    return bits
