import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from fedtf import FedtfError, Field
from fedtf.compress import QSGD, ErrorFeedback, PowerSGD, RandomK, Sign, TopK
from fedtf.ops import fused
from fedtf.ops.calls import traced

ALL = [TopK(k=5), RandomK(fraction=0.2), QSGD(), Sign(), PowerSGD(rank=2)]
every_compressor = pytest.mark.parametrize("c", ALL, ids=lambda c: type(c).__name__)


def normal(*shape, dtype="float32"):
    return tf.cast(np.random.default_rng(0).normal(size=shape), dtype)


@every_compressor
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_nest_keeps_its_structure_shapes_and_type(c, dtype):
    shapes = [(20, 30), (7,), (), (0, 3)]
    nest = {"layers": [normal(*shape, dtype=dtype) for shape in shapes], "frozen": None}
    message = c.compress(nest, seed=0)
    restored = c.decompress(message)
    assert restored["frozen"] is None
    assert [(t.shape, t.dtype) for t in restored["layers"]] == [(s, dtype) for s in shapes]
    sent = [part.numpy().nbytes for part in tf.nest.flatten(message) if part is not None]
    assert message.nbytes == sum(sent) < 600 * tf.as_dtype(dtype).size


@every_compressor
def test_every_mode_gives_the_same_result(c):
    x = normal(20, 30)
    expected = c(x, seed=3)
    unknown_shape = {"input_signature": [tf.TensorSpec([None, None])]}
    jit = {"jit_compile": True}
    for options in (jit, unknown_shape, jit | unknown_shape):
        message = tf.function(lambda x: c.compress([x], seed=3), **options)(x)
        np.testing.assert_allclose(tf.function(c.decompress)(message)[0], expected, atol=1e-5)
    messages = tf.data.Dataset.from_tensors(x).map(lambda x: c.compress(x, seed=3))
    np.testing.assert_allclose(next(iter(messages.map(c.decompress))), expected, atol=1e-5)


@every_compressor
def test_recurring_eager_calls_on_a_nest_give_what_the_first_gave(c):
    x, feedback = {"b": normal(21, 30), "frozen": None, "a": [normal(9)]}, ErrorFeedback(c)

    def results():
        message, state = feedback.compress(x, x, seed=1)
        found = tf.nest.flatten([c.decompress(message), state, feedback.update(x, x, seed=1)])
        return np.concatenate([np.ravel(part) for part in found if part is not None])

    first = results()
    assert len(first) == 4 * 639
    for _ in range(3):
        np.testing.assert_allclose(results(), first, atol=1e-5)


@pytest.mark.parametrize("c", [QSGD(300), Sign()], ids=str)
def test_tensors_that_share_a_call_are_compressed_as_they_are_apart(c):
    nest = [normal(300), None, normal(2**17), normal(9, 3)]
    shared, apart = c.decompress(c.compress(nest, 1)), one_by_one(c, nest)
    assert shared[1] is None
    for place in (0, 2, 3):
        np.testing.assert_allclose(shared[place], apart[place], rtol=1e-6)


def one_by_one(c, nest):
    """Tensors of unknown shapes never share a call."""
    specs = [None if x is None else tf.TensorSpec([None] * x.ndim, x.dtype) for x in nest]
    return tf.function(lambda nest: c(nest, 1)).get_concrete_function(specs)(nest)


@pytest.mark.parametrize("c", [QSGD(300), Sign()], ids=str)
def test_a_models_tensors_of_one_shape_keep_their_own_scales_draws_and_faults(c):
    kinds = [normal(9, 3), normal(9, 3, dtype="float64"), normal(), normal(0, 3)]
    nest = [x * scale for scale in (1, 1, 1000, np.nan) for x in kinds] + [normal(301)]
    apart = one_by_one(c, nest)
    message, residuals = ErrorFeedback(c).compress(nest, ErrorFeedback(c).init(nest), 1)
    for stacked in (c(nest, 1), c.decompress(message)):
        for found, expected in zip(stacked, apart, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)
    np.testing.assert_allclose(residuals[4], nest[4] - apart[4], atol=1e-6)


@pytest.mark.parametrize(("kind", "axis"), [(TopK, 0), (RandomK, None)])
def test_a_models_sparse_tensors_are_what_they_are_in_a_short_nest(kind, axis):
    c, shapes = kind(fraction=0.1, axis=axis), [(30, 4), (2**15 + 1, 2), (0, 3)]
    short = [normal(*shape) * scale for scale in (1, -9) for shape in shapes]
    model = short + [normal(5)] * 11
    for stacked in (c(model, 1), c.decompress(c.compress(model, 1))):
        for found, expected in zip(stacked, c(short, 1)):
            np.testing.assert_array_equal(found, expected, strict=True)


def test_a_shared_call_has_a_gradient():
    x = normal(300)
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(tf.abs(Sign()(x)))  # The sum of magnitudes, which Sign keeps.
    np.testing.assert_allclose(tape.gradient(total, x), np.sign(x), rtol=1e-5)


@every_compressor
def test_stacked_devices_are_compressed_apart(c):
    x = normal(3, 20, 30) * [[[1.0]], [[1e6]], [[0.0]]]
    together = replace(c, stacked=True)(x, seed=1)
    np.testing.assert_allclose(together[0], c(x[0], seed=1), atol=1e-5)
    assert not together[2].numpy().any()


@every_compressor
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_stays_visible(c, bad):
    x = normal(20, 30).numpy()
    x[13, 17] = bad
    assert not np.isfinite(c(x, seed=0)).all()


@every_compressor
@pytest.mark.parametrize(
    ("dtype", "power"), [("float32", 120), ("float32", -110), ("float64", 1000), ("float64", -990)]
)
def test_huge_and_tiny_values_only_scale_the_result(c, dtype, power):
    x = normal(20, 30, dtype=dtype)
    scaled = c(x * 2.0**power, seed=0).numpy().astype(np.float64) / 2.0**power
    np.testing.assert_allclose(scaled, c(x, seed=0), atol=1e-4)


@every_compressor
def test_what_was_sent_plus_the_residual_is_what_was_given(c):
    feedback, x = ErrorFeedback(c), {"w": normal(20, 30)}
    state, total = feedback.init(x), 0
    for step in range(4):
        sent, state = feedback.update(x, state, seed=step)
        total += sent["w"]
    assert np.abs(state["w"]).max() > 0
    np.testing.assert_allclose(total + state["w"], 4 * x["w"], atol=1e-4)
    assert feedback.compress(x, state, seed=0)[0].nbytes == c.compress(x, seed=0).nbytes


@pytest.mark.parametrize(
    ("c", "bits"),
    [(QSGD(64), 8), (QSGD(1), 2), (QSGD(2), 3), (QSGD(300), 10), (Sign(), 1)],
    ids=str,
)
def test_messages_are_really_packed(c, bits):
    assert 0 < c.compress(normal(8000), seed=0).nbytes - 1000 * bits <= 8


@pytest.mark.parametrize("bits", [2, 3, 8, 13, 16])
def test_codes_are_packed_end_to_end_and_a_call_gives_what_they_restore(bits):
    c, x = QSGD(2 ** (bits - 1) - 1), normal(21)
    message = c.compress(x, seed=1)
    columns = [int.from_bytes(column.tobytes(), "little") for column in message.codes.numpy().T]
    starts = range(0, 8 * len(message.codes), bits)
    levels = np.array([n >> at & 2**bits - 1 for at in starts for n in columns])[:21] - c.levels
    for found in (c.decompress(message), c(x, seed=1)):
        np.testing.assert_array_equal(found, np.float32(levels) * message.step)


@given(st.lists(st.integers(-3, 3), max_size=12), st.integers(1, 14))
def test_top_k_keeps_the_first_of_equal_magnitudes(values, k):
    x = np.array(values, np.float32)
    kept = np.argsort(-np.abs(x), kind="stable")[:k]
    message = TopK(k=k).compress(x)
    assert sorted(message.indices.numpy()) == sorted(kept)
    np.testing.assert_array_equal(message.values, x[message.indices])


@given(st.integers(129, 300), st.sampled_from([1, 2, 16, 40]), st.integers(0, 7), st.integers(0, 9))
@example(k=1, ratio=9000, spare=3, spread=0)
@example(k=50, ratio=200, spare=0, spread=9)
def test_top_k_of_thousands_is_exact_among_ties_and_zeros(k, ratio, spare, spread):
    x = np.round(normal(2, k * ratio + spare).numpy() * spread**2 / 8)
    x[0, [3, -1]] = -np.inf, np.nan
    order = np.argsort(-np.nan_to_num(np.abs(x), nan=np.inf), kind="stable")
    found = TopK(k=k, stacked=True).compress(x).indices
    np.testing.assert_array_equal(np.sort(found), np.sort(order[:, :k]))


@pytest.mark.parametrize(
    ("sender", "receiver"),
    [(QSGD(64), QSGD(100)), (TopK(k=2, axis=1), TopK(k=2)), (Sign(stacked=True), Sign())],
    ids=str,
)
def test_a_message_is_restored_by_the_options_that_made_it(sender, receiver):
    x = normal(4, 5)
    message = sender.compress([x], seed=0)
    for decompress in (tf.function(receiver.decompress), ErrorFeedback(receiver).decompress):
        np.testing.assert_array_equal(decompress(message)[0], sender(x, seed=0))


def test_a_residual_waits_while_its_tensor_has_no_gradient():
    feedback, x = ErrorFeedback(TopK(k=1)), tf.constant([3.0, 2.0])
    state = feedback.init([x, None])
    for gradients in ([x, None], [None, x]):
        sent, state = feedback.update(gradients, state)
    assert sent[0] is None
    np.testing.assert_array_equal(feedback.update([x, x], state)[0], [[0, 4], [0, 4]])
    with pytest.raises(FedtfError, match=r"state of the shape \(2, 1\)"):
        feedback.update(x, tf.zeros([2, 1]))


def long_rows(kind, size):
    x = normal(2, size, dtype="float64" if kind == "float64" else "float32").numpy()
    # The sample's places, made to give a threshold that is far off.
    spots = (np.arange(8192) * 0.6180339887498949 % 1 * size).astype(int)
    x[:, spots] *= {"too few": 1000, "too many": 0.001}.get(kind, 1)
    x = {
        "ties": np.round(x * 16),
        "sorted": np.sort(x),
        "mostly zeros": x * (x > 3),
        "one band": 1 + x / 10**5,
        "past the last band": np.where(np.abs(x) > 2.52, x * 10**6, x),
    }.get(kind, x)
    x[0, [0, -1]] = np.nan, -np.inf
    return x


def kept_by_sorting(x, k):
    sizes = np.nan_to_num(np.abs(np.float64(x)), nan=np.inf, posinf=1e300)
    return np.argsort(np.argsort(-sizes, kind="stable")) < k


LONG_KINDS = "normal, ties, sorted, too few, too many, mostly zeros, one band, past the last band"


@pytest.mark.parametrize(
    ("kind", "size"),
    [*((kind, 140_000) for kind in LONG_KINDS.split(", ")), ("float64", 140_001), ("ties", 2**20)],
)
def test_top_k_of_long_tensors_is_exact(kind, size):
    x, top = long_rows(kind, size), TopK(k=1400, stacked=True)
    is_kept = kept_by_sorting(x, 1400)
    expected = np.nonzero(is_kept)[1].reshape(2, -1)
    np.testing.assert_array_equal(np.sort(top.compress(x).indices), expected)
    np.testing.assert_array_equal(top(x), np.where(is_kept, x, 0))


@pytest.mark.parametrize(("jit", "dtype"), [(False, "float32"), (True, "bfloat16")])
def test_top_k_of_a_long_tensor_is_the_same_in_a_graph(jit, dtype):
    x, top = tf.cast(long_rows("ties", 140_000)[0], dtype), TopK(fraction=0.01)
    both = tf.function(lambda x: (top(x), top.decompress(top.compress(x))), jit_compile=jit)
    for found in both(x):
        np.testing.assert_array_equal(*(tf.cast(t, tf.float64) for t in (found, top(x))))


@pytest.mark.parametrize(("size", "k"), [(301, 40), (5001, 2501)], ids=["heap", "bisection"])
def test_top_k_under_xla_orders_every_kind_of_float(size, k):
    x, top = np.round(normal(3, size) * 4).astype(np.float32), TopK(k=k, stacked=True)
    x[0, 5:9] = np.nan, -np.inf, np.finfo(np.float32).max, -2.0
    x[1].view(np.int32)[:] = np.abs(x[2])  # Subnormal, which XLA's comparisons take for 0.
    indices = tf.function(lambda x: top.compress(x).indices, jit_compile=True)(x)
    np.testing.assert_array_equal(np.sort(indices).ravel(), np.nonzero(kept_by_sorting(x, k))[1])


@pytest.mark.parametrize("c", [RandomK(k=1000), TopK(k=1000)], ids=str)
def test_a_tensor_past_the_cache_is_restored_with_its_gradient_and_its_indices_are_checked(c):
    x = normal(2**21 + 8)
    message = c.compress(x, seed=0)
    kept = np.isin(np.arange(len(x)), message.indices)
    np.testing.assert_array_equal(c.decompress(message), np.where(kept, x, 0))
    with tf.GradientTape() as tape:
        tape.watch(x)
        received = c(x, seed=0)
    np.testing.assert_array_equal(tf.convert_to_tensor(tape.gradient(received, x)), kept)
    with pytest.raises(FedtfError, match="outside its tensor"):
        c.decompress(message.replace(indices=message.indices + 2**21))


SHARES = {(70, 2000): 200, (1010, 131): 2, (1, 140_001): 70_000, (5, 28_000): 28_000}


@pytest.mark.parametrize(
    ("kind", "shape"),
    [*product(["normal", "ties", "mostly zeros", "all NaN"], SHARES), ("float64", (70, 2000))],
)
def test_top_k_of_a_large_share_is_exact(kind, shape):
    k = SHARES[shape]
    x, top = long_rows(kind, math.prod(shape))[0].reshape(shape), TopK(k=k, stacked=True)
    if kind == "all NaN":  # The largest magnitude that there is.
        x[0].view(np.int32)[:] = -1
    is_kept = kept_by_sorting(x, k)
    np.testing.assert_array_equal(np.sort(top.compress(x).indices).ravel(), np.nonzero(is_kept)[1])
    np.testing.assert_array_equal(top(x), np.where(is_kept, x, 0))


@pytest.mark.parametrize(
    ("jit", "kind", "shape"),
    [
        (False, TopK, (70, 2000)),
        (True, TopK, (70, 2000)),
        (True, RandomK, (70, 2000)),
        (False, RandomK, (2, 40_000)),
    ],
)
def test_a_large_share_has_a_gradient_in_a_graph(jit, kind, shape):
    x, sparse = normal(*shape), kind(fraction=0.1, stacked=True)

    @tf.function(jit_compile=jit)
    def with_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            received = sparse(x, seed=1)
        return received, tape.gradient(received, x)

    received, gradient = with_gradient(x)
    np.testing.assert_array_equal(received, sparse.decompress(sparse.compress(x, seed=1)))
    np.testing.assert_array_equal(gradient, received != 0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_random_k_of_long_rows_gives_what_its_message_holds(dtype):
    x, random = normal(2, 40_000).numpy(), RandomK(k=300, rescale=True, stacked=True)
    x[1, 5] = np.inf
    x = tf.cast(x, dtype)
    received = np.float32(random(x, seed=1))
    np.testing.assert_array_equal(received, np.float32(random.decompress(random.compress(x, 1))))
    assert np.isnan(received).sum(1).tolist() == [0, 300]


@pytest.mark.parametrize(("size", "k"), [(2**20, 2**17), (140_000, 140)])
def test_top_k_of_one_long_row_is_exact_for_a_large_share_and_a_small_one(size, k):
    x = np.round(normal(size) * 16)
    is_kept = kept_by_sorting(x, k)
    np.testing.assert_array_equal(TopK(k=k)(x), np.where(is_kept, x, 0))


@pytest.mark.parametrize("shape", [(None, 140_000), (2, None)], ids=str)
@pytest.mark.parametrize("kind", [TopK, RandomK])
def test_long_rows_give_the_same_in_a_graph_that_does_not_know_their_shape(kind, shape):
    x, sparse = np.round(normal(2, 140_000) * 16), kind(k=1400, stacked=True)
    graph = tf.function(lambda x: sparse(x, seed=1), input_signature=[tf.TensorSpec(shape)])
    np.testing.assert_array_equal(graph(x), sparse(x, seed=1))


@pytest.mark.parametrize(("fraction", "rows"), [(0.01, 1), (0.4, 8)])
def test_top_k_is_exact_on_sizes_that_share_a_padded_kernel(fraction, rows, monkeypatch):
    monkeypatch.setattr(fused, "_earns_compiling", lambda *_: False)
    top = TopK(fraction=fraction, stacked=True)
    for size in (2**17 // rows + 1, 231_052 // rows):
        x = np.round(normal(rows, size) * 1000)
        expected = np.sort(np.argsort(-np.abs(x), kind="stable")[:, : round(size * fraction)])
        np.testing.assert_array_equal(np.sort(top.compress(x).indices), expected)
        np.testing.assert_array_equal(np.nonzero(top(x))[1], expected.ravel())


def test_xla_takes_a_graph_of_unknown_size_that_was_traced_outside_it():
    x = normal(1000)
    graph = tf.function(lambda x: TopK(k=10)(x), input_signature=[tf.TensorSpec([None])])
    expected = graph(x)
    np.testing.assert_array_equal(tf.function(lambda x: graph(x), jit_compile=True)(x), expected)


def test_equal_compressors_share_what_was_compiled():
    x = long_rows("normal", 140_000)[0]
    TopK(fraction=0.01)(x)
    before = traced.cache_info().misses
    TopK(fraction=0.01)(x)
    assert traced.cache_info().misses == before


def test_recurring_eager_calls_keep_their_gradient():
    x = tf.constant([1.0, -3.0, 2.0])
    for _ in range(5):
        with tf.GradientTape() as tape:
            tape.watch(x)
            kept = TopK(k=1)(x) * 7
        assert tf.convert_to_tensor(tape.gradient(kept, x)).numpy().tolist() == [0, 7, 0]


@pytest.mark.parametrize("c", [QSGD(), Sign(), PowerSGD(2), RandomK(k=9)], ids=str)
def test_long_tensors_give_what_plain_ops_give(c):
    x = normal(401, 333)
    unknown_shape = tf.function(lambda x: c(x, 1), input_signature=[tf.TensorSpec([None, None])])
    if not isinstance(c, RandomK):
        np.testing.assert_allclose(c(x, seed=1), unknown_shape(x), atol=1e-4)
    assert not np.isfinite(c(tf.tensor_scatter_nd_update(x, [[400, 332]], [np.nan]), seed=1)).all()


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_top_k_along_an_axis(axis):
    x = normal(4, 5, 6).numpy()
    rank = np.argsort(np.argsort(-np.abs(x), axis), axis)
    np.testing.assert_array_equal(TopK(k=2, axis=axis)(x), np.where(rank < 2, x, 0))


def test_random_k_shares_its_indices_and_is_unbiased_when_it_rescales():
    indices = RandomK(k=4, stacked=True).compress(normal(3, 50), seed=1).indices.numpy()
    assert (indices == indices[0]).all()
    assert len(set(indices[0])) == 4
    ones = tf.ones([20_000, 5])
    assert set(RandomK(k=2, axis=1)(ones, seed=0).numpy().ravel()) == {0, 1}
    rescaled = RandomK(k=2, axis=1, rescale=True)(ones, seed=0)
    np.testing.assert_allclose(np.mean(rescaled, 0), 1, atol=0.04)


@pytest.mark.parametrize("k", [1, 300, 40_001])
def test_random_k_of_a_long_tensor_is_a_uniform_choice(k):
    rows = min(300, 400_000 // k)
    indices = RandomK(k=k, axis=1).compress(tf.ones([rows, 40_001]), seed=2).indices.numpy()
    assert all(len(set(row)) == k for row in indices)
    assert indices.max() < 40_001
    for bins in (indices * 16 // 40_001, indices % 16, np.diff(indices.ravel()) % 16):
        assert stats.chisquare(np.bincount(bins.ravel())).pvalue > 1e-3


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_whole_models_sparse_updates_add_up_in_a_field(wrap):
    field, sparse = Field(2**31 - 1, 20), RandomK(fraction=0.5)
    updates = [{"w": normal(4, 6) * n, "rest": [normal(3), None]} for n in (1.0, -2.0, 5.0)]

    @wrap
    def added(updates):
        bundles = [sparse.compress(update, seed=1) for update in updates]
        total = field.sum([field.encode(bundle.values, summands=3) for bundle in bundles], axis=0)
        return sparse.decompress(bundles[0].replace(values=field.decode(total)))

    total, first = added(updates), sparse(updates[0], seed=1)
    assert (total["w"].dtype, total["rest"][1]) == (tf.float32, None)
    np.testing.assert_allclose(total["w"], 4 * first["w"], atol=1e-5)
    np.testing.assert_allclose(total["rest"][0], 3 * first["rest"][0], atol=1e-5)


def test_qsgd_is_unbiased():
    results = QSGD(levels=2, stacked=True)(tf.tile([[0.6, -0.8]], [50_000, 1]), seed=0).numpy()
    assert set(np.round(results.ravel(), 5)) == {0.5, 1, -0.5, -1}
    np.testing.assert_allclose(results.mean(0, np.float64), [0.6, -0.8], atol=0.004)


@pytest.mark.parametrize("levels", [1, 3, 20, 64, 1000, 32767])
def test_qsgd_is_within_the_variance_bound_of_alistarh(levels):
    x = normal(1001).numpy()
    errors = QSGD(levels, stacked=True)(np.tile(x, (50, 1)), seed=0).numpy() - x
    bound = min(len(x) / levels**2, np.sqrt(len(x)) / levels) * np.sum(x**2)
    assert 0 < np.mean(np.sum(errors**2, 1)) <= bound
    assert np.abs(errors).max() <= np.linalg.norm(x) / levels * 1.01


@pytest.mark.parametrize("size", [1003, 2**17 + 3])
def test_sign_sends_the_mean_magnitude(size):
    x = normal(size).numpy()
    np.testing.assert_allclose(Sign()(x), np.sign(x) * np.abs(x).mean(), rtol=1e-6)


@pytest.mark.parametrize("copies", [1, 2], ids=["one kernel", "plain ops"])
def test_power_sgd_restores_a_matrix_of_its_rank_or_less(copies):
    for x in (normal(40, 2) @ normal(2, 30), tf.ones([40, 30]), tf.zeros([40, 30])):
        assert PowerSGD(rank=2).compress([x] * copies, seed=0).nbytes == copies * 2 * 70 * 4
        np.testing.assert_allclose(PowerSGD(rank=2)([x] * copies, seed=0)[0], x, atol=1e-4)


@pytest.mark.parametrize(
    "mistake",
    [
        TopK,
        lambda: TopK(k=1, fraction=0.5),
        lambda: TopK(k=0.1),
        lambda: TopK(k=1, axis=2)(normal(3)),
        lambda: QSGD(0),
        lambda: QSGD()(normal(3)),
        lambda: QSGD()(normal(3), seed=0.5),
        lambda: Sign()(tf.constant([1, 2])),
        lambda: TopK(k=1).compress(normal(3)).replace(value=[1.0]),
        lambda: TopK(k=1).compress(normal(3)).replace(values=[256]),
    ],
)
def test_mistakes_are_errors(mistake):
    with pytest.raises(FedtfError):
        mistake()
