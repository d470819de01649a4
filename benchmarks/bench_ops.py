"""Operations, with their checks, against NumPy and plain TensorFlow ops without any."""

import numpy as np
import tensorflow as tf

import fedtf
from fedtf import compress, topology
from harness import compare

field, rng = fedtf.Field(), np.random.default_rng(0)
P = field.prime


def contest(work, ours, numpy, plain, inputs, large):
    """Each contender is a function of `inputs`. Small ones have a target only in a graph."""
    tensors, calls = list(map(tf.constant, inputs)), 5 if large else 200

    def repeated(function, arguments):
        for _ in range(3):  # Eager calls become graphs once they recur.
            function(*arguments)
        return lambda: [function(*arguments) is None for _ in range(calls)]

    for mode, wrap in (
        ("eager", lambda function: function),
        ("`tf.function`", tf.function(autograph=False)),
    ):
        peers = {"plain TensorFlow": repeated(wrap(plain), tensors)} if plain else {}
        if numpy and large:
            peers["NumPy"] = repeated(numpy, inputs)
        target = 2 if large else 1 if mode != "eager" else None
        if peers:
            compare(
                f"{work}, {mode}", repeated(wrap(ours), tensors), peers, target=target, per=calls
            )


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


def numpy_truncate(v):
    signed = numpy_signed(v)
    signed += np.frombuffer(rng.bytes(len(v)), np.uint8)
    signed >>= 8
    return numpy_stored(signed)


def plain_signed(v):
    return tf.where(v > P // 2, v - P, v)


def plain_truncate(v):
    return (
        (plain_signed(v) + tf.random.stateless_uniform(v.shape, (0, 0), 0, 256, tf.int64))
        // 256
        % P
    )


def numpy_top(x):
    kept, result = np.argpartition(np.abs(x), -len(x) // 100)[-len(x) // 100 :], np.zeros_like(x)
    result[kept] = x[kept]
    return result


def plain_top(x):
    kept = tf.math.top_k(tf.abs(x), x.shape[0] // 100, sorted=False).indices
    return tf.scatter_nd(kept[:, None], tf.gather(x, kept), x.shape)


def numpy_random(x):
    kept, result = rng.choice(len(x), len(x) // 100, replace=False, shuffle=False), np.zeros_like(x)
    result[kept] = x[kept]
    return result


def numpy_qsgd(x):
    step = np.linalg.norm(x) / 64
    levels = x / step
    levels += rng.random(len(x), np.float32)
    return np.floor(levels, out=levels).astype(np.int8) * step


def plain_qsgd(x):
    step = tf.norm(x) / 64
    return (
        tf.cast(
            tf.cast(tf.floor(x / step + tf.random.stateless_uniform(x.shape, (0, 0))), tf.int8),
            x.dtype,
        )
        * step
    )


def numpy_sign(x):
    scale = np.abs(x).mean()
    return np.unpackbits(np.packbits(x < 0)) * (-2 * scale) + scale


def plain_power(m):
    left = tf.linalg.qr(m @ tf.random.stateless_normal([m.shape[1], 2], (0, 0))).q
    return left @ tf.matmul(left, m, transpose_a=True)


for size in (10_000, 4_000_000):
    x = rng.normal(size=size).astype(np.float32)
    v, w = rng.integers(P, size=(2, size))
    cases = {
        "encode": (
            field.encode,
            numpy_encode,
            lambda x: tf.cast(tf.round(x * 256), tf.int64) % P,
            [x],
        ),
        "decode": (
            field.decode,
            lambda v: numpy_signed(v) * (1 / 256),
            lambda v: tf.cast(plain_signed(v), tf.float64) / 256,
            [v],
        ),
        "truncate": (lambda v: field.truncate(v, 8, seed=0), numpy_truncate, plain_truncate, [v]),
        "add": (field.add, lambda a, b: numpy_stored(a + b - P), lambda a, b: (a + b) % P, [v, w]),
        "mul": (field.mul, lambda a, b: a * b % P, lambda a, b: a * b % P, [v, w]),
        "sum": (
            lambda v: field.sum(v, 0),
            lambda v: v.sum(0) % P,
            lambda v: tf.reduce_sum(v, 0) % P,
            [v.reshape(100, -1)],
        ),
        "TopK": (compress.TopK(fraction=0.01), numpy_top, plain_top, [x]),
        "RandomK": (lambda x: compress.RandomK(fraction=0.01)(x, 0), numpy_random, None, [x]),
        "QSGD": (lambda x: compress.QSGD()(x, 0), numpy_qsgd, plain_qsgd, [x]),
        "Sign": (compress.Sign(), numpy_sign, None, [x]),
        "PowerSGD": (
            lambda m: compress.PowerSGD(2)(m, 0),
            None,
            plain_power,
            [x.reshape(int(size**0.5), -1)],
        ),
    }
    for name, case in cases.items():
        contest(f"`{name}`, {size:,} values", *case, large=size > 10_000)

factors = [rng.integers(P, size=shape) for shape in ((256, 784), (784, 128))]
contest(
    "`matmul`, 256×784×128",
    field.matmul,
    lambda a, b: a @ b % P,
    lambda a, b: a @ b % P,
    factors,
    True,
)
sparse, dense = (topology.mixing_matrix(topology.ring(2000, sparse=form)) for form in (True, False))
models = rng.normal(size=(2000, 2000)).astype(np.float32)
by_rolling = lambda x: (np.roll(x, 1, 0) + x + np.roll(x, -1, 0)) / 3  # noqa: E731
contest(
    "`gossip`, a ring of 2,000",
    lambda x: topology.gossip(sparse, x),
    by_rolling,
    lambda x: dense @ x,
    [models],
    True,
)
