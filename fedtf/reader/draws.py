"""Random draws that are functions of a key and a number: the epoch, window, step or round."""

from typing import Any

import tensorflow as tf

# Added to a key, for draws that must be independent of the order's.
DEALING, AUGMENTING, SHUFFLING, SAMPLING = 1, 2, 3, 4


def seed_of(key: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    return tf.stack([key, number])


def augmenting_seed(key: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    return seed_of(key + AUGMENTING, step)


def permuted(values: tf.Tensor, key: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    """Fisher and Yates's shuffle."""
    return tf.raw_ops.StatelessShuffle(value=values, **_generator(key, number))


def first_permuted(count: int, size: tf.Tensor, key: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    """The start of `permuted(range(size))`: the places that its swaps draw, unless one recurs."""
    draws = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[count], dtype=tf.uint32, **_generator(key, number)
    )
    steps = tf.range(count, dtype=tf.int64)
    places = tf.cast(steps + tf.cast(draws, tf.int64) % (tf.cast(size, tf.int64) - steps), tf.int32)
    differ = tf.size(tf.unique(places).y) == count
    first = tf.cond(differ, lambda: places, lambda: permuted(tf.range(size), key, number)[:count])
    return tf.ensure_shape(first, [count])


def _generator(key: tf.Tensor, number: tf.Tensor) -> dict[str, Any]:
    """The `number`th stream of the Philox generator of `key`."""
    return {
        "key": tf.bitcast(tf.reshape(key, [1]), tf.uint64),
        "counter": tf.bitcast(number * tf.constant([0, 1], tf.int64), tf.uint64),
        "alg": tf.random.Algorithm.PHILOX.value,
    }
