"""Operations inside `jit_compile` and `tf.vectorized_map`, against plain ops there or outside."""

import functools

import numpy as np
import tensorflow as tf
from peers import by_hand as hand

import fedtf
from fedtf import compress
from harness import compare
from limits import in_graph

rng, field, top = np.random.default_rng(0), fedtf.Field(), compress.TopK(fraction=0.01)


def plain_message(x, _):
    indices = tf.math.top_k(tf.abs(x), hand.kept_of(x), sorted=False).indices
    return tf.gather(x, indices), indices


def unseeded(function):
    return lambda x, _: function(x)


# fedtf's way, and the plain one.
CASES = {
    "`encode`": (unseeded(field.encode), unseeded(hand.plain_encode)),
    "`QSGD`": (compress.QSGD(), hand.plain_qsgd),
    "`Sign`": (compress.Sign(), unseeded(hand.plain_sign)),
    "`RandomK`": (compress.RandomK(fraction=0.01), hand.plain_random),
    "`TopK`": (top, unseeded(hand.plain_top)),
    "`TopK`'s message": (lambda x, _: top.compress(x).payload, plain_message),
}


def vectorized(function):
    return in_graph(lambda *rows: tf.vectorized_map(lambda own: function(*own), rows, warn=False))


def in_a_loop(function):
    def of_all(x, seeds):
        results = map(function, tf.unstack(x), tf.unstack(seeds))
        return tf.nest.map_structure(lambda *parts: tf.stack(parts), *results)

    return in_graph(of_all)


under_xla = functools.partial(in_graph, jit=True)
for where, shape, wrap, (way, other_wrap) in (
    ("2×10⁶, `jit_compile`", (2 * 10**6,), under_xla, ("not compiled", in_graph)),
    ("10 × 2×10⁵, `vectorized_map`", (10, 200_000), vectorized, ("in a loop", in_a_loop)),
):
    x, seeds = rng.standard_normal(shape, np.float32), rng.integers(99, size=(*shape[:-1], 2))
    for name, (ours, plain) in CASES.items():
        ours, alike, other = (
            functools.partial(function, tf.constant(x), tf.constant(seeds))
            for function in (wrap(ours), wrap(plain), other_wrap(plain))
        )
        peers = {"plain TensorFlow": alike, f"plain TensorFlow, {way}": other}
        compare(f"{name}, {where}", ours, peers, turn=0.15)
