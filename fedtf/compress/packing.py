"""Packs codes of up to 16 bits into bytes, with no bit to spare.

A device's codes are cut into as few equal runs as fill whole bytes, such as four runs of 10 bits
for five runs of bytes. The runs' nth codes are joined lowest first, so all work is on long runs.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.compress.message import check_fits
from fedtf.ops.fused import fused
from fedtf.ops.shapes import by_device, dimensions, trimmed


def packed(bits: int, codes: tf.Tensor) -> tf.Tensor:
    """`[devices, runs, bytes]` for `[devices, codes]`."""
    (devices, size), runs = dimensions(codes), _runs(bits)
    length = -(-size // runs)
    if tf.is_tensor(size) or size % runs:
        codes = tf.pad(codes, [[0, 0], [0, runs * length - size]])
    codes = tf.reshape(codes, [devices, runs, length])
    return codes if bits == 8 else trimmed(fused(_as_bytes, (bits,), [codes]), length)


def unpacked(
    bits: int,
    content: tf.Tensor,
    size: Any,
    decode: Callable[..., tf.Tensor],
    constants: tuple[Hashable, ...],
    *scales: tf.Tensor,
) -> tf.Tensor:
    """`decode(*constants, codes, *scales)` for each device's first `size` codes, in one kernel."""
    check_fits(content, [None, None, -(-size // _runs(bits))])
    values = fused(_decoded, (bits, decode, constants), [content], scales)
    return trimmed(by_device(trimmed(values, dimensions(content)[-1])), size)


def _runs(bits: int) -> int:
    return 8 // math.gcd(bits, 8)


def _as_bytes(bits: int, codes: tf.Tensor) -> tf.Tensor:
    return tf.cast(_regrouped(codes, bits, 8), tf.uint8)


def _decoded(
    bits: int,
    decode: Callable[..., tf.Tensor],
    constants: tuple[Hashable, ...],
    content: tf.Tensor,
    *scales: tf.Tensor,
) -> tf.Tensor:
    return decode(*constants, _regrouped(content, 8, bits), *(part[..., None] for part in scales))


def _regrouped(runs: tf.Tensor, old: int, new: int) -> tf.Tensor:
    """Runs of numbers of `old` bits as runs of numbers of `new` bits."""
    whole = math.lcm(old, new)
    starts = np.arange(0, whole, new)
    result = 0
    for step in range(max((starts + new - 1) // old - starts // old) + 1):
        source = starts // old + step
        part = tf.cast(tf.gather(runs, np.minimum(source, whole // old - 1), axis=1), tf.int32)
        shift = tf.bitwise.left_shift if step else tf.bitwise.right_shift
        result |= shift(part, np.abs(source * old - starts).astype(np.int32)[:, None])
    return result & (2**new - 1)
