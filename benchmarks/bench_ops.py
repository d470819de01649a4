"""Operations, with their checks, against NumPy and plain TensorFlow ops without any."""

import functools
import itertools

import networkx as nx
import numpy as np
import tensorflow as tf
from peers import by_hand as hand

import fedtf
import limits
from fedtf import compress, topology
from fedtf.compress.cutoff import kth_largest
from fedtf.ops.calls import replayed
from fedtf.ops.fused import compiled
from harness import compare, race
from limits import in_graph

field, rng, SEED = fedtf.Field(), np.random.default_rng(0), np.array([1, 2])
P = field.prime


def as_one_op(function):
    """The quickest eager call of a kernel, or of a graph."""
    kernel = getattr(function, "python_function", None)
    return functools.partial(_called, compiled if kernel else replayed, kernel or function)


def _called(run, function, *given):
    return run(function, (), given)


EAGER, GRAPH = "eager", "`tf.function`"
EMPTY = {
    EAGER: ("calling an empty kernel", limits.fused(lambda x, *_: x[:1] + 1)),
    GRAPH: ("an empty function", lambda x, *_: x[:0]),
}


def contest(work, inputs, ours, numpy, plain, limit=None, large=True, modes=(EAGER, GRAPH)):
    """Each contender is a function of `inputs`. Seeds are inputs, so that no draw is constant."""
    tensors = list(map(tf.constant, inputs))
    for mode in modes:
        wrap = in_graph if mode == GRAPH else lambda function: function
        works = {"fedtf": wrap(ours), "plain TensorFlow": wrap(plain)}
        name, least = (limit or (None, None)) if large else EMPTY[mode]
        if name:
            works[name] = (in_graph if mode == GRAPH else as_one_op)(least)
        works = {key: functools.partial(function, *tensors) for key, function in works.items()}
        for function in [*works.values()] * 3:  # Eager calls become graphs once they recur.
            function()
        own, floor = works.pop("fedtf"), name and (name, works.pop(name))
        if large:
            works["NumPy"] = functools.partial(numpy, *inputs)
        target = 2 if large else 1 if mode == GRAPH else None
        repeats, turn = (5, 0.15) if large else (25, 0.03)
        compare(
            f"{work}, {mode}", own, works, target=target, limit=floor, repeats=repeats, turn=turn
        )


def quickest_top(x):
    ways = {way: functools.partial(way, x) for way in (hand.numpy_top, hand.numpy_above)}
    return min(ways, key=race(ways).get)


def elementwise(size):
    x, residual = rng.normal(size=(2, size)).astype(np.float32)
    v, w = rng.integers(1, P, size=(2, size))
    fine = compress.QSGD(300)  # 10 bits a value
    top, random = compress.TopK(fraction=0.01), compress.RandomK(fraction=0.01)
    numpy_top = quickest_top(x)
    # The inputs; fedtf's, NumPy's and TensorFlow's ways; the limit.
    return {
        "encode": (
            [x],
            field.encode,
            hand.numpy_encode,
            hand.plain_encode,
            limits.checking(tf.int64),
        ),
        "decode": (
            [v],
            field.decode,
            lambda v: hand.numpy_signed(v) * (1 / 256),
            lambda v: tf.cast(hand.plain_signed(v), tf.float64) / 256,
            limits.checking(tf.float64),
        ),
        "FixedPoint.encode": (
            [x],
            fedtf.FixedPoint().encode,
            lambda x: np.rint(x * np.float32(256)).astype(np.int64),
            lambda x: tf.cast(tf.math.rint(x * 256), tf.int64),
            limits.checking(tf.int64),
        ),
        "truncate": (
            [v, SEED],
            lambda v, seed: field.truncate(v, 8, seed=seed),
            hand.numpy_truncate,
            hand.plain_truncate,
            limits.checking(tf.int64),
        ),
        "add": (
            [v, w],
            field.add,
            lambda a, b: hand.numpy_stored(a + b - P),
            lambda a, b: (a + b) % P,
            limits.checking(tf.int64),
        ),
        "mul": (
            [v, w],
            field.mul,
            lambda a, b: a * b % P,
            lambda a, b: a * b % P,
            limits.checking(tf.int64),
        ),
        "inv": ([v], field.inv, hand.inverse, hand.inverse, None),
        "sum": (
            [v[: size // 100 * 100].reshape(100, -1)],
            lambda v: field.sum(v, 0),
            lambda v: v.sum(0) % P,
            lambda v: tf.reduce_sum(v, 0) % P,
            limits.READING,
        ),
        "from_bytes": (
            [rng.integers(256, size=16 * size, dtype=np.uint8)],
            field.from_bytes,
            hand.numpy_from_bytes,
            hand.plain_from_bytes,
            None,
        ),
        "uniform": (
            [SEED],
            lambda seed: field.uniform([size], seed=seed),
            lambda _: rng.integers(P, size=size),
            lambda seed: tf.random.stateless_uniform([size], seed, 0, P, tf.int64),
            limits.hashing(size),
        ),
        "TopK": ([x], top, numpy_top, hand.plain_top, limits.SELECTING),
        "RandomK": ([x, SEED], random, hand.numpy_random, hand.plain_random, limits.picking(size)),
        "QSGD": ([x, SEED], compress.QSGD(), hand.numpy_qsgd, hand.plain_qsgd, limits.DRAWING),
        "QSGD(300), packed": (
            [x, SEED],
            lambda x, seed: fine.decompress(fine.compress(x, seed)),
            hand.numpy_packed_qsgd,
            hand.plain_packed_qsgd,
            limits.DRAWING,
        ),
        "Sign": ([x], compress.Sign(), hand.numpy_sign, hand.plain_sign, limits.SCALING),
        "PowerSGD": (
            [x[: size // 2000 * 2000].reshape(2000 if size > 10**4 else 100, -1), SEED],
            compress.PowerSGD(2),
            hand.numpy_power,
            hand.plain_power,
            limits.MULTIPLYING,
        ),
        "ErrorFeedback(TopK)": (
            [x, residual],
            compress.ErrorFeedback(top).update,
            hand.with_feedback(numpy_top),
            hand.with_feedback(hand.plain_top),
            limits.FEEDING_BACK,
        ),
    }


MAIN = ("encode", "decode", "TopK", "QSGD")
for size, label in (
    (10**4, "10⁴"),
    (4 * 10**6, "4×10⁶"),
    (640_000, "6.4×10⁵"),
    (3_141_593, "3,141,593"),
    (4 * 10**7, "4×10⁷"),
):
    for name, case in elementwise(size).items():
        if size in (10**4, 4 * 10**6):
            contest(f"`{name}`, {label}", *case, large=size > 10**4)
        elif name in MAIN:
            contest(f"`{name}`, {label}", *case, modes=[GRAPH])

for rows, terms, columns in ((100, 100, 100), (256, 784, 128)):
    factors = [rng.integers(P, size=shape) for shape in ((rows, terms), (terms, columns))]
    work = f"`matmul`, {rows}×{terms}×{columns}"
    contest(
        work,
        factors,
        field.matmul,
        *[lambda a, b: a @ b % P] * 2,
        limits.IN_LIMBS,
        large=rows > 100,
    )

contest(
    "`sum`, a list of 10 × 4×10⁵",
    list(rng.integers(P, size=(10, 400_000))),
    lambda *terms: field.sum(terms, 0),
    hand.numpy_total,
    lambda *terms: tf.add_n(terms) % P,
    limits.checking(tf.int64),
)
for share, shape, k in (
    ("a tenth of 100 devices' 2×10⁴", (100, 20_000), 2000),
    ("1% of 100 devices' 2×10⁴", (100, 20_000), 200),
    ("a tenth of 2.5×10⁶", (1, 2_500_000), 250_000),
    ("0.1% of 2.5×10⁶", (1, 2_500_000), 2500),
):
    contest(
        f"`TopK`, {share}",
        [rng.normal(size=shape).astype(np.float32)],
        compress.TopK(k=k, stacked=True),
        lambda x, k=k: x * ((sizes := np.abs(x)) >= np.partition(sizes, -k)[:, -k, None]),
        lambda x, k=k: tf.where((sizes := tf.abs(x)) >= kth_largest(sizes, k)[:, None], x, 0),
        limits.SELECTING,
    )

ring = topology.mixing_matrix(topology.ring(2000, sparse=True))
contest(
    "`gossip`, a ring of 2,000",
    [rng.normal(size=(2000, 2000)).astype(np.float32)],
    lambda x: topology.gossip(ring, x),
    lambda x: (np.roll(x, 1, 0) + x + np.roll(x, -1, 0)) / 3,
    lambda x: (tf.roll(x, 1, 0) + x + tf.roll(x, -1, 0)) / 3,
    limits.moving(tf.float32),
)
contest(
    "`count_correct`, 400,000 rows",
    [rng.normal(size=(400_000, 10)).astype(np.float32), rng.integers(10, size=400_000)],
    fedtf.count_correct,
    lambda outputs, labels: np.count_nonzero(outputs.argmax(1) == labels),
    lambda outputs, labels: tf.math.count_nonzero(tf.argmax(outputs, 1) == labels),
)


def nest(name, sizes, limit, ours, *by_hand):
    """`ours` takes a list of tensors and the seed; the others take one tensor and the seed."""
    layers = [rng.normal(size=size).astype(np.float32) for size in sizes]
    numpy, plain = (
        lambda *given, one=one: tuple(one(x, given[-1]) for x in given[:-1]) for one in by_hand
    )

    def least(*given):
        # A seed each, or XLA would draw once for all tensors of a size.
        return tuple(limit[1](x, given[-1] + place) for place, x in enumerate(given[:-1]))

    work, inputs = f"`{name}`, a nest of {len(layers)} tensors", [*layers, SEED]
    contest(
        work, inputs, lambda *x: ours(x[:-1], x[-1]), numpy, plain, (limit[0], limits.fused(least))
    )


FOUR_LAYERS = (1728, 64, 36_864, 64, 147_456, 128, 589_824, 256)
RESNET_20 = [size for w in (16, 32, 64) for size in (9 * w * w, w, w) * 6] + [640, 10]
for sizes in (FOUR_LAYERS, RESNET_20):
    nest("QSGD", sizes, limits.DRAWING, compress.QSGD(), hand.numpy_qsgd, hand.plain_qsgd)
nest(
    "encode",
    RESNET_20,
    limits.checking(tf.int64),
    lambda x, _: field.encode(x),
    lambda x, _: hand.numpy_encode(x),
    lambda x, _: hand.plain_encode(x),
)

numpy_top = quickest_top(rng.normal(size=max(RESNET_20)).astype(np.float32))
nest(
    "TopK",
    RESNET_20,
    limits.SELECTING,
    compress.TopK(fraction=0.01),
    lambda x, _: numpy_top(x),
    lambda x, _: hand.plain_top(x),
)
nest(
    "RandomK",
    RESNET_20,
    limits.SELECTING,
    compress.RandomK(fraction=0.01),
    hand.numpy_random,
    hand.plain_random,
)


def changing(name, make, numpy, plain):
    """`make(n)` gives other options for each n."""
    layers, counter = (
        [rng.normal(size=size).astype(np.float32) for size in FOUR_LAYERS],
        itertools.count(),
    )
    tensors = list(map(tf.constant, layers))
    peers = {
        "NumPy": lambda: [numpy(x, SEED) for x in layers],
        "plain TensorFlow": lambda: [plain(x, SEED) for x in tensors],
    }
    work = f"{name} in each call, a nest of 8 tensors, eager"
    compare(work, lambda: make(next(counter))(tensors, SEED), peers, repeats=9, turn=0.15)


changing(
    "`TopK` with another fraction",
    lambda n: compress.TopK(fraction=0.01 + n / 10**7),
    lambda x, _: numpy_top(x),
    lambda x, _: hand.plain_top(x),
)
changing(
    "`QSGD` with other levels", lambda n: compress.QSGD(65 + n), hand.numpy_qsgd, hand.plain_qsgd
)

few = topology.mixing_matrix(topology.ring(16))


def products(*nest):
    return [few @ x for x in nest]


contest(
    "`gossip`, 16 nodes' nests of 56 tensors",
    [rng.normal(size=(16, size)).astype(np.float32) for size in RESNET_20],
    lambda *nest: topology.gossip(few, nest),
    lambda *nest: [np.asarray(few) @ x for x in nest],
    products,
    ("its products", products),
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
