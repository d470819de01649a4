import numpy as np
import pytest
import tensorflow as tf

from fedtf import FedtfError, Field
from fedtf.compress import QSGD, Bundle, ErrorFeedback, RandomK, Sign, TopK
from fedtf.ops import variants
from fedtf.ops.calls import traced

X = tf.constant(np.random.default_rng(0).normal(size=(12, 300)), tf.float32)


def restored(compressor, x):
    return compressor.decompress(compressor.compress(x, seed=1))


CALLS = {
    "devices": lambda n: Sign(stacked=True)(X[:n]),
    "devices and k": lambda n: restored(TopK(k=n, stacked=True), X[:n]),
    "summands": lambda n: Field().encode(X, seed=1, summands=n),
    "terms": lambda n: Field().sum([{"w": tf.ones(300, tf.int64)}] * n, 0)["w"],
}


@pytest.mark.parametrize("option", CALLS)
def test_an_option_that_keeps_changing_is_not_compiled_and_gives_the_same(option, monkeypatch):
    call = CALLS[option]
    monkeypatch.setattr(variants, "_COMPILED_AT_ONCE", 0)
    call(2)
    traces = traced.cache_info().misses
    found = [call(n) for n in (3, 5, 7, 7, 7, 7)]
    assert traced.cache_info().misses == traces
    monkeypatch.undo()
    np.testing.assert_allclose(found[-1], [call(7) for _ in range(3)][-1], rtol=1e-6)
    assert traced.cache_info().misses > traces


def test_three_options_are_compiled_at_once_and_another_when_it_has_recurred():
    def is_compiled(summands):
        traces = traced.cache_info().misses
        Field(1009, 0).encode(X[0], summands=summands)
        return traces < traced.cache_info().misses

    assert list(map(is_compiled, (1, 2, 3))) == [True] * 3
    is_compiled(4)  # It may be the kernel's first variant.
    assert [is_compiled(5) for _ in range(40)].index(True) == 31


@pytest.fixture
def one_variant(monkeypatch):
    """A compressor's second value of an option goes to the graph that takes any."""
    monkeypatch.setattr(variants, "_COMPILED_AT_ONCE", 1)


SCHEDULES = {
    "k": lambda n: TopK(k=n**3),
    "fraction along an axis": lambda n: TopK(fraction=n / 10, axis=0),
    "random fraction": lambda n: RandomK(fraction=n / 10, rescale=True),
    "levels": lambda n: QSGD(130 + n),
}


@pytest.mark.usefixtures("one_variant")
@pytest.mark.parametrize("option", SCHEDULES)
def test_one_graph_serves_a_schedule_and_gives_what_each_value_s_own_does(option, monkeypatch):
    nest = [tf.round(X * 4), None, tf.zeros([0, 3]), *tf.unstack(tf.reshape(X, [18, 200]))]

    def results(n):
        feedback = ErrorFeedback(SCHEDULES[option](n))
        message, state = feedback.compress(nest, nest, seed=1)
        found = filter(tf.is_tensor, [*feedback.decompress(message), *state])
        return np.concatenate([[message.nbytes], *map(np.ravel, found)])

    results(1), results(2)
    traces = traced.cache_info().misses
    found = {n: results(n) for n in (3, 9, *[7] * 40)}
    assert traced.cache_info().misses == traces
    monkeypatch.setattr(variants, "_COMPILED_AT_ONCE", 9)
    for n in (3, 9):
        np.testing.assert_allclose(found[n], results(n), atol=1e-5)


def test_a_bundle_s_messages_may_come_from_different_compressors():
    senders = TopK(k=3), QSGD(5), QSGD(6)
    bundle = Bundle(tuple(sender.compress(X, seed=1) for sender in senders), [0, 0, 0])
    np.testing.assert_array_equal(Sign().decompress(bundle), [c(X, seed=1) for c in senders])


@pytest.mark.usefixtures("one_variant")
def test_a_long_tensor_s_changing_k_is_exact_and_a_changing_limit_is_kept():
    x = np.round(np.random.default_rng(0).normal(size=140_000) * 16).astype(np.float32)
    ranks = np.argsort(np.argsort(-np.abs(x), kind="stable"))
    for k in (1, 1400, 70_000, 140_000):
        for found in (TopK(k=k)(x), restored(TopK(k=k), x)):
            np.testing.assert_array_equal(found, np.where(ranks < k, x, 0))
    for summands in (7, 8, 9):
        assert Field(101, 0).encode(50 // summands, summands=summands) == 50 // summands
        with pytest.raises(FedtfError, match=f"summands={summands}"):
            Field(101, 0).encode(50 // summands + 1, summands=summands)
