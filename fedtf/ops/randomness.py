"""Random bits as a hash of the seed and a counter.

TensorFlow's own generators give other numbers under XLA than outside it, and are several times
slower there. This one is for simulation, not for secrets.
"""

from enum import IntEnum
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError
from fedtf.ops.calls import apart

type Seed = int | tuple[Any, Any] | list[Any] | tf.Tensor


class Purpose(IntEnum):
    """Each has draws of its own. Or one seed would round down just the values that it had kept."""

    TRUNCATING = 0
    ENCODING = 1
    MASKING = 2
    CHOOSING = 3
    LEVELLING = 4
    PROJECTING = 5


def as_pair(seed: Seed | None) -> tf.Tensor:
    """The seed as two int64s."""
    if (
        isinstance(seed, tf.Tensor)
        and seed.dtype is tf.int64
        and seed.shape.rank == 1
        and seed.shape[0] == 2
    ):
        return seed
    parts: list[Any] = list(seed) if isinstance(seed, tuple | list) else [seed]
    if tf.executing_eagerly() or not any(map(tf.is_tensor, parts)):
        numbers = [n for p in parts for n in ([p] if type(p) is int else np.ravel(p).tolist())]
        if len(numbers) in (1, 2) and all(isinstance(number, int) for number in numbers):
            pair = [(number + 2**63) % 2**64 - 2**63 for number in (*numbers, 0)[:2]]
            return tf.constant(np.array(pair, np.int64))
    else:
        tensors = [tf.reshape(part, [-1]) for part in parts]
        count = sum(tensor.shape[0] or 2 for tensor in tensors)
        if count <= 2 and all(tensor.dtype.is_integer for tensor in tensors):
            rest = tf.constant([0] * (2 - count), tf.int64)
            return tf.concat([*(tf.cast(tensor, tf.int64) for tensor in tensors), rest], 0)
    raise FedtfError(f"seed= must be an integer or a pair of integers, not {seed!r}.")


def key_for(pair: tf.Tensor, stream: int = 0) -> tf.Tensor:
    """What names one of a seed's independent streams."""
    return tf.concat([pair, tf.constant([stream], tf.int64)], 0)


def keys_for(pair: tf.Tensor, streams: list[int]) -> tf.Tensor:
    """`[3, streams, 1]`: a key whose draws have a row for each stream."""
    pairs = tf.tile(pair[:, None], [1, len(streams)])
    return tf.concat([pairs, tf.constant([streams], tf.int64)], 0)[:, :, None]


def words(purpose: Purpose, key: tf.Tensor, size: Any, lanes: Any = 0) -> tf.Tensor:
    """`size` different uint32s for each of `lanes`, a number or a column of numbers."""
    return _hashed(_state(purpose, key, lanes), tf.range(size, dtype=tf.int32))


def shuffled_places(key: tf.Tensor, places: tf.Tensor, size: tf.Tensor, lanes: Any) -> tf.Tensor:
    """Where a random order of range(size) takes `places`, for a size of 2^15 or more.

    It is a Feistel network on a rectangle just larger than the range, applied until the result
    falls inside (Black and Rogaway, 2002).
    """
    height = -(-size // 128)
    turns = tf.reshape(tf.range(8), [8] + [1] * places.shape.rank)
    states = tf.unstack(_state(Purpose.CHOOSING, key, 8 * lanes + turns))

    def onward(places: tf.Tensor) -> tf.Tensor:
        row, column = places // 128, places % 128
        for of_rows, of_columns in zip(states[::2], states[1::2]):
            shift = tf.bitcast(_shifted(_hashed(of_rows, column), 9), tf.int32)
            row += tf.cast(
                tf.cast(shift, tf.float64) * tf.cast(height, tf.float64) / 2**23, tf.int32
            )
            row -= tf.where(row >= height, height, 0)
            column ^= tf.bitcast(_shifted(_hashed(of_columns, row), 25), tf.int32)
        return row * 128 + column

    def again(places: tf.Tensor, outside: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        places = tf.where(outside, onward(places), places)
        return places, places >= size

    start = places, tf.ones_like(places, tf.bool)
    return tf.while_loop(lambda _, outside: tf.reduce_any(outside), again, start)[0]


def _state(purpose: Purpose, key: tf.Tensor, lanes: Any) -> tf.Tensor:
    # So far apart that no seed in use makes up the difference.
    state = tf.constant(purpose * 0xD1B54A32D192ED03 % 2**64, tf.uint64)
    for part in (key[0], key[1], key[2], tf.cast(lanes, tf.int64)):
        state = _mix64(state + tf.bitcast(part, tf.uint64))
    return apart(state)  # Or XLA counts its cost for each value, and starts threads for a few.


def _hashed(state: tf.Tensor, counters: tf.Tensor) -> tf.Tensor:
    low, high = tf.cast(state, tf.uint32), tf.cast(_shifted(state, 32), tf.uint32)
    return _mix32(_mix32(tf.bitcast(counters, tf.uint32) + low) ^ high)


def uniform(purpose: Purpose, key: tf.Tensor, size: Any, lanes: Any = 0) -> tf.Tensor:
    """Floats in (0, 1)."""
    steps = tf.bitcast(_shifted(words(purpose, key, size, lanes), 9), tf.int32)
    return (tf.cast(steps, tf.float32) + 0.5) * 2.0**-23


def integers(purpose: Purpose, key: tf.Tensor, size: Any, bits: int) -> tf.Tensor:
    """int64s of `bits` bits, up to 63."""
    if bits <= 32:
        return tf.cast(_shifted(words(purpose, key, size, 0), 32 - bits), tf.int64)
    high = tf.cast(_shifted(words(purpose, key, size, 1), 64 - bits), tf.int64)
    return high * 2**32 + integers(purpose, key, size, 32)


def _shifted(number: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.bitwise.right_shift(number, tf.constant(bits, number.dtype))


def _mix(number: tf.Tensor, shifts: tuple[int, ...], factors: tuple[int, ...]) -> tf.Tensor:
    for shift, factor in zip(shifts, factors):
        number = (number ^ _shifted(number, shift)) * tf.constant(factor, number.dtype)
    return number ^ _shifted(number, shifts[-1])


def _mix64(number: tf.Tensor) -> tf.Tensor:
    """One step of SplitMix64 (Steele, Lea and Flood, 2014)."""
    number += tf.constant(0x9E3779B97F4A7C15, tf.uint64)
    return _mix(number, (30, 27, 31), (0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def _mix32(number: tf.Tensor) -> tf.Tensor:
    """Wellons's lowbias32."""
    return _mix(number, (16, 15, 16), (0x7FEB352D, 0x846CA68B))
