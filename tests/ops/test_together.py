"""Operations as a program combines them: with one seed, and on several devices' nests."""

from collections import OrderedDict
from itertools import combinations

import numpy as np
import pytest
import tensorflow as tf

from fedtf import FedtfError, Field, count_correct, topology
from fedtf.compress import QSGD, ErrorFeedback, RandomK, Sign, TopK

FIELD, ONE, TWO = Field(), tf.constant([1, 1], tf.int64), tf.constant([2, 2], tf.int64)


def test_operations_draw_independently_from_one_seed():
    size = 10_000
    halves = tf.fill([size], 0.5)
    coins = [
        RandomK(fraction=0.5)(halves, seed=3) > 0,
        QSGD(levels=50)(halves, seed=3) > 0,
        FIELD.encode(halves / 256, seed=3) > 0,
        FIELD.truncate(tf.ones([size], tf.int64), 1, seed=3) > 0,
        Field(2**31 - 1).uniform([size], seed=3) > 2**30,
    ]
    for one, other in combinations(coins, 2):
        assert abs(np.corrcoef(one, other)[0, 1]) < 4 / size**0.5


@pytest.mark.parametrize("add", [FIELD.add, lambda *terms: FIELD.sum(terms, axis=0)])
def test_no_device_s_tensor_is_lost_or_added_to_another(add):
    for terms in ([ONE, None], [ONE, TWO]), ([ONE, TWO], [ONE, None]):
        with pytest.raises(FedtfError, match="None where another has a tensor"):
            add(*terms)
    with pytest.raises(FedtfError, match=r"one structure.*dense_8.*dense_10"):
        add([{"dense_8": ONE, "dense_9": TWO}], [{"dense_9": ONE, "dense_10": TWO}])
    total = add({"a": [ONE, None], "b": TWO}, OrderedDict(b=TWO, a=(ONE, None)))
    assert (total["a"][0][0], total["a"][1], total["b"][0]) == (2, None, 4)


def test_a_state_or_new_values_under_other_names_are_refused():
    x, other, top = {"a": tf.ones(2)}, {"b": tf.ones(2)}, TopK(k=2)
    with pytest.raises(FedtfError, match="one structure"):
        ErrorFeedback(top).update(x, other)
    with pytest.raises(FedtfError, match="one structure"):
        top.compress(x).replace(values=other)


def test_a_dict_that_is_stacked_by_device_is_summed_tensor_by_tensor():
    layers = [tf.stack([ONE, TWO]), ONE]
    total = FIELD.sum({"layers": layers, "frozen": None}, axis=0)
    assert ([np.ravel(t).tolist() for t in total["layers"]], total["frozen"]) == (
        [[3, 3], [2]],
        None,
    )
    with pytest.raises(FedtfError, match="pass a dict"):
        FIELD.sum(layers, axis=0)
    with pytest.raises(FedtfError, match="not of Python's numbers"):
        FIELD.sum({"a": [1, 2]})


@pytest.mark.parametrize("c", [TopK(k=2), RandomK(k=2, axis=0), QSGD(), Sign()], ids=str)
def test_a_batch_of_messages_is_not_restored_as_one(c):
    messages = tf.data.Dataset.from_tensor_slices(tf.ones([4, 6])).map(lambda x: c.compress(x, 1))
    with pytest.raises(FedtfError, match="batch of messages"):
        c.decompress(next(iter(messages.batch(4))))


@pytest.mark.parametrize("operation", [FIELD.matmul, count_correct, topology.gossip])
def test_an_unknown_rank_is_named(operation):
    dtype = tf.int64 if operation == FIELD.matmul else tf.float32
    with pytest.raises(FedtfError, match="ensure_shape"):
        tf.function(lambda x: operation(x, x)).get_concrete_function(tf.TensorSpec(None, dtype))


def test_summands_may_be_a_tensor():
    with pytest.raises(FedtfError, match="summands=3"):
        Field(101, 0).encode(17, summands=tf.constant(3))
