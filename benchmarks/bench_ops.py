"""Operations, with their checks, against NumPy and plain TensorFlow ops without any."""

import functools
import math

import networkx as nx
import numpy as np
import tensorflow as tf
from peers import by_hand as hand

import fedtf
from fedtf import compress, topology
from harness import compare, race

field, rng, SEED = fedtf.Field(), np.random.default_rng(0), np.array([1, 2])
P = field.prime


def in_graph(function):
    # The lambda gives all one signature: `tf.function` takes 0.1 ms to fill in defaults.
    return tf.function(lambda *given: function(*given), autograph=False)


MODES = {"eager": lambda function: function, "`tf.function`": in_graph}


def moving(inputs, results):
    """A kernel that only reads every input once, and writes results of the same sizes."""

    @tf.function(jit_compile=True, autograph=False)
    def move(*tensors):
        flat = [tf.reshape(tensor, [-1]) for tensor in tensors if tensor.shape.num_elements() > 2]
        sizes = [result.shape.num_elements() for result in results]
        if len({part.shape[0] for part in flat} | {*sizes}) == 1:
            joined = functools.reduce(tf.maximum, flat)
            return [tf.cast(tf.cast(joined, tf.int32) + n, r.dtype) for n, r in enumerate(results)]
        cut = [tf.split(part, part.shape[0] // sizes[0]) for part in flat]
        return functools.reduce(tf.add, cut[0])

    return move


def contest(work, inputs, ours, numpy, plain, large=True, is_bound_by_memory=False, modes=MODES):
    """Each contender is a function of `inputs`. Seeds are inputs, so that no draw is constant."""
    tensors = list(map(tf.constant, inputs))
    for _ in range(3):  # Eager calls become graphs once they recur.
        ours(*tensors)
    calls = math.ceil(0.03 / race({"": lambda: ours(*tensors)}, 3)[""])

    def repeated(function, arguments=tensors):
        return lambda: [function(*arguments) is None for _ in range(calls)]

    limit = None if large else ("an empty function", repeated(in_graph(lambda x, *_: x[:0])))
    if large and is_bound_by_memory:
        limit = "moving the bytes", repeated(moving(tensors, tf.nest.flatten(ours(*tensors))))
    for mode in modes:
        wrap = MODES[mode]
        peers = {"plain TensorFlow": repeated(wrap(plain))}
        if large:
            peers["NumPy"] = repeated(numpy, inputs)
        is_judged = large or mode != "eager"
        compare(
            f"{work}, {mode}",
            repeated(wrap(ours)),
            peers,
            target=(2 if large else 1) if is_judged else None,
            limit=limit if is_judged else None,
            repeats=5 if large else 25,
            per=calls,
        )


def elementwise(size):
    x, residual = rng.normal(size=(2, size)).astype(np.float32)
    v, w = rng.integers(1, P, size=(2, size))
    top, random = compress.TopK(fraction=0.01), compress.RandomK(fraction=0.01)
    # The inputs; fedtf's, NumPy's and TensorFlow's ways; whether memory is the limit.
    return {
        "encode": (
            [x],
            field.encode,
            hand.numpy_encode,
            lambda x: tf.cast(tf.math.rint(x * 256), tf.int64) % P,
            True,
        ),
        "decode": (
            [v],
            field.decode,
            lambda v: hand.numpy_signed(v) * (1 / 256),
            lambda v: tf.cast(hand.plain_signed(v), tf.float64) / 256,
            True,
        ),
        "FixedPoint.encode": (
            [x],
            fedtf.FixedPoint().encode,
            lambda x: np.rint(x * np.float32(256)).astype(np.int64),
            lambda x: tf.cast(tf.math.rint(x * 256), tf.int64),
            True,
        ),
        "truncate": (
            [v, SEED],
            lambda v, seed: field.truncate(v, 8, seed=seed),
            hand.numpy_truncate,
            hand.plain_truncate,
            True,
        ),
        "add": (
            [v, w],
            field.add,
            lambda a, b: hand.numpy_stored(a + b - P),
            lambda a, b: (a + b) % P,
            True,
        ),
        "mul": ([v, w], field.mul, lambda a, b: a * b % P, lambda a, b: a * b % P, True),
        "inv": ([v], field.inv, hand.inverse, hand.inverse, False),
        "sum": (
            [v.reshape(100, -1)],
            lambda v: field.sum(v, 0),
            lambda v: v.sum(0) % P,
            lambda v: tf.reduce_sum(v, 0) % P,
            True,
        ),
        "from_bytes": (
            [rng.integers(256, size=16 * size, dtype=np.uint8)],
            field.from_bytes,
            hand.numpy_from_bytes,
            hand.plain_from_bytes,
            False,
        ),
        "uniform": (
            [SEED],
            lambda seed: field.uniform([size], seed=seed),
            lambda _: rng.integers(P, size=size),
            lambda seed: tf.random.stateless_uniform([size], seed, 0, P, tf.int64),
            False,
        ),
        "TopK": ([x], top, hand.numpy_top, hand.plain_top, True),
        "RandomK": ([x, SEED], random, hand.numpy_random, hand.plain_random, True),
        "QSGD": ([x, SEED], compress.QSGD(), hand.numpy_qsgd, hand.plain_qsgd, True),
        "Sign": ([x], compress.Sign(), hand.numpy_sign, hand.plain_sign, True),
        "PowerSGD": (
            [x.reshape(2000 if size > 10**4 else 100, -1), SEED],
            compress.PowerSGD(2),
            hand.numpy_power,
            hand.plain_power,
            True,
        ),
        "ErrorFeedback(TopK)": (
            [x, residual],
            compress.ErrorFeedback(top).update,
            hand.with_feedback(hand.numpy_top),
            hand.with_feedback(hand.plain_top),
            False,
        ),
    }


MAIN = ("encode", "decode", "TopK", "QSGD")
for size, label in (
    (10**4, "10⁴"),
    (4 * 10**6, "4×10⁶"),
    (640_000, "6.4×10⁵"),
    (4 * 10**7, "4×10⁷"),
):
    for name, (*case, is_bound) in elementwise(size).items():
        if size in (10**4, 4 * 10**6):
            contest(f"`{name}`, {label}", *case, size > 10**4, is_bound)
        elif name in MAIN:
            contest(f"`{name}`, {label}", *case, True, is_bound, modes=["`tf.function`"])

for rows, terms, columns in ((100, 100, 100), (256, 784, 128)):
    factors = [rng.integers(P, size=shape) for shape in ((rows, terms), (terms, columns))]
    work = f"`matmul`, {rows}×{terms}×{columns}"
    contest(work, factors, field.matmul, *[lambda a, b: a @ b % P] * 2, large=rows > 100)

ring = topology.mixing_matrix(topology.ring(2000, sparse=True))
contest(
    "`gossip`, a ring of 2,000",
    [rng.normal(size=(2000, 2000)).astype(np.float32)],
    lambda x: topology.gossip(ring, x),
    lambda x: (np.roll(x, 1, 0) + x + np.roll(x, -1, 0)) / 3,
    lambda x: (tf.roll(x, 1, 0) + x + tf.roll(x, -1, 0)) / 3,
    is_bound_by_memory=True,
)
contest(
    "`count_correct`, 400,000 rows",
    [rng.normal(size=(400_000, 10)).astype(np.float32), rng.integers(10, size=400_000)],
    fedtf.count_correct,
    lambda outputs, labels: np.count_nonzero(outputs.argmax(1) == labels),
    lambda outputs, labels: tf.math.count_nonzero(tf.argmax(outputs, 1) == labels),
)

layers = [
    rng.normal(size=n).astype(np.float32)
    for n in (1728, 64, 36_864, 64, 147_456, 128, 589_824, 256)
]
contest(
    "`QSGD`, a nest of 8 layers",
    [*layers, SEED],
    lambda *given: compress.QSGD()(given[:-1], given[-1]),
    lambda *given: [hand.numpy_qsgd(x, given[-1]) for x in given[:-1]],
    lambda *given: [hand.plain_qsgd(x, given[-1]) for x in given[:-1]],
)

for work, ours, graph in (
    (
        "torus(100)",
        lambda: topology.torus(100, sparse=True),
        lambda: nx.grid_2d_graph(100, 100, True),
    ),
    (
        "erdos_renyi(2000, 0.01)",
        lambda: topology.erdos_renyi(2000, 0.01, seed=0, sparse=True),
        lambda: nx.fast_gnp_random_graph(2000, 0.01, 0),
    ),
):
    compare(
        f"`mixing_matrix({work})`",
        lambda ours=ours: topology.mixing_matrix(ours()),
        {"NetworkX's adjacency": lambda graph=graph: nx.to_scipy_sparse_array(graph())},
    )
