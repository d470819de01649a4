"""The operations as one would tune them by hand, in NumPy and in TensorFlow, with no checks."""

import numpy as np
import tensorflow as tf

P, rng = 2**26 - 5, np.random.default_rng(0)
SHIFTS = np.uint8([[0], [2], [4], [6]])


def numpy_stored(signed):
    signed += (signed >> (8 * signed.itemsize - 1)) & P
    return signed.astype(np.int64, copy=False)


def numpy_signed(v):
    narrow = v.astype(np.int32)
    narrow -= ((P // 2 - narrow) >> 31) & P
    return narrow


def numpy_encode(x):
    scaled = x * np.float32(256)
    return numpy_stored(np.rint(scaled, out=scaled).astype(np.int32))


def plain_encode(x):
    return tf.cast(tf.math.rint(x * 256), tf.int64) % P


def numpy_truncate(v, _):
    signed = numpy_signed(v)
    signed += np.frombuffer(rng.bytes(len(v)), np.uint8)
    signed >>= 8
    return numpy_stored(signed)


def plain_signed(v):
    return tf.where(v > P // 2, v - P, v)


def plain_truncate(v, seed):
    noise = tf.random.stateless_uniform(v.shape, seed, 0, 256, tf.int64)
    return (plain_signed(v) + noise) // 256 % P


def inverse(v):
    """Fermat's power, for arrays and tensors alike."""
    result = v
    for bit in f"{P - 2:b}"[1:]:
        result = result * result % P
        result = result * v % P if bit == "1" else result
    return result


def numpy_total(first, second, *rest):
    total = first + second
    for term in rest:
        total += term
    return total % P


def numpy_from_bytes(raw):
    low, high = raw.view(np.uint64).reshape(-1, 2).T
    return (high % P * (2**64 % P) + low % P) % P


def plain_from_bytes(raw):
    low, high = tf.unstack(tf.bitcast(tf.reshape(raw, [-1, 2, 8]), tf.uint64), axis=1)
    return (high % P * (2**64 % P) + low % P) % P


def kept_of(x):
    return max(1, x.shape[0] // 100)


def numpy_only(x, kept):
    result = np.zeros_like(x)
    result[kept] = x[kept]
    return result


def plain_only(x, scores):
    kept = tf.math.top_k(scores, kept_of(x), sorted=False).indices
    return tf.scatter_nd(kept[:, None], tf.gather(x, kept), x.shape)


def numpy_top(x):
    k = kept_of(x)
    return numpy_only(x, np.argpartition(np.abs(x), -k)[-k:])


def numpy_above(x):
    """On some processors this is quicker than `argpartition`."""
    k, sizes = kept_of(x), np.abs(x)
    return numpy_only(x, np.flatnonzero(sizes >= np.partition(sizes, -k)[-k]))


def plain_top(x):
    return plain_only(x, tf.abs(x))


def numpy_random(x, _):
    return numpy_only(x, rng.choice(len(x), kept_of(x), replace=False, shuffle=False))


def plain_random(x, seed):
    return plain_only(x, tf.random.stateless_uniform(x.shape, seed))


def with_feedback(compressor):
    def update(x, residual):
        owed = x + residual
        sent = compressor(owed)
        return sent, owed - sent

    return update


def numpy_levels(x, count):
    step = np.linalg.norm(x) / count
    levels = x / step
    levels += rng.random(len(x), np.float32)
    return np.floor(levels, out=levels), step


def numpy_qsgd(x, _):
    levels, step = numpy_levels(x, 64)
    return levels.astype(np.int8) * step


def numpy_packed_qsgd(x, _):
    """Ten bits a value: a byte of its own, and two bits of a byte that four share."""
    levels, step = numpy_levels(x, 300)
    codes = levels.astype(np.int16).reshape(4, -1)
    high, low = (codes >> 2).astype(np.int8), codes.astype(np.uint8) & 3
    shared = low[0] + low[1] * 4 + low[2] * 16 + low[3] * 64
    return (high * np.int16(4) + (shared >> SHIFTS & 3)).ravel() * step


def plain_levels(x, seed, count):
    step = tf.norm(x) / count
    return tf.floor(x / step + tf.random.stateless_uniform(x.shape, seed)), step


def plain_qsgd(x, seed):
    levels, step = plain_levels(x, seed, 64)
    return tf.cast(tf.cast(levels, tf.int8), x.dtype) * step


def plain_packed_qsgd(x, seed):
    levels, step = plain_levels(x, seed, 300)
    codes = tf.reshape(tf.cast(levels, tf.int16), [4, -1])
    high = tf.cast(tf.bitwise.right_shift(codes, 2), tf.int8)
    shared = tf.reduce_sum(tf.bitwise.left_shift(tf.cast(codes & 3, tf.uint8), SHIFTS), 0)
    low = tf.cast(tf.bitwise.right_shift(shared, SHIFTS) & 3, tf.int16)
    return tf.reshape(tf.cast(tf.cast(high, tf.int16) * 4 + low, x.dtype), [-1]) * step


def numpy_sign(x):
    scale = np.abs(x).mean()
    return np.unpackbits(np.packbits(x < 0)) * (-2 * scale) + scale


def plain_sign(x):
    scale, bits = tf.reduce_mean(tf.abs(x)), 2 ** np.arange(8, dtype=np.uint8)
    packed = tf.reduce_sum(tf.cast(tf.reshape(x < 0, [-1, 8]), tf.uint8) * bits, 1, True)
    return tf.reshape(tf.where(packed & bits > 0, -scale, scale), [-1])


def numpy_power(m, _):
    left = np.linalg.qr(m @ rng.standard_normal((m.shape[1], 2), np.float32)).Q
    return left @ (left.T @ m)


def plain_power(m, seed):
    left = tf.linalg.qr(m @ tf.random.stateless_normal([m.shape[1], 2], seed)).q
    return left @ tf.matmul(left, m, transpose_a=True)
