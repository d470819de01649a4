import numpy as np
import pytest
import tensorflow as tf

from fedtf import FedtfError, Field
from fedtf.compress import QSGD, RandomK, Sign, TopK
from fedtf.ops import variants
from fedtf.ops.calls import traced

X = tf.constant(np.random.default_rng(0).normal(size=(12, 300)), tf.float32)


def restored(compressor, x):
    return compressor.decompress(compressor.compress(x, seed=1))


CALLS = {
    "k": lambda n: restored(TopK(k=n), X),
    "fraction": lambda n: RandomK(fraction=n / 100)(X, seed=1),
    "levels": lambda n: QSGD(64 + n)([X, None], seed=1)[0],
    "devices": lambda n: Sign(stacked=True)(X[:n]),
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


def test_a_long_tensor_s_changing_k_is_exact_and_a_changing_limit_is_kept(monkeypatch):
    monkeypatch.setattr(variants, "_COMPILED_AT_ONCE", 0)
    x = np.round(np.random.default_rng(0).normal(size=140_000) * 16).astype(np.float32)
    ranks = np.argsort(np.argsort(-np.abs(x), kind="stable"))
    for k in (1, 1400, 70_000, 140_000):
        for found in (TopK(k=k)(x), restored(TopK(k=k), x)):
            np.testing.assert_array_equal(found, np.where(ranks < k, x, 0))
    for summands in (7, 8, 9):
        assert Field(101, 0).encode(50 // summands, summands=summands) == 50 // summands
        with pytest.raises(FedtfError, match=f"summands={summands}"):
            Field(101, 0).encode(50 // summands + 1, summands=summands)
