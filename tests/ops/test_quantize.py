import math
import secrets
from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fedtf import FedtfError, Field, FixedPoint
from fedtf.compress import QSGD
from fedtf.ops import fused, randomness

# The ends of the range and of each route. Every prime compiles kernels of its own.
PRIMES = [3, 2**26 - 5, 2**31 - 1, 2**32 - 5, 2**32 + 15, 2**61 - 1]
every_prime = pytest.mark.parametrize("p", PRIMES)


def elements(p, size=None):
    edges = st.sampled_from([0, 1, p // 2, p // 2 + 1, p - 1])
    return st.lists(edges | st.integers(0, p - 1), min_size=size or 0, max_size=size or 9)


def ints(tensor):
    return tensor.numpy().tolist()


def signed(v, p):
    return v - p if v > (p - 1) // 2 else v


@every_prime
@settings(max_examples=15)
@given(data=st.data())
def test_arithmetic_agrees_with_big_integers(p, data):
    field = Field(p)
    a = data.draw(elements(p))
    b = data.draw(elements(p, len(a))) if a else []
    assert ints(field.add(a, b)) == [(x + y) % p for x, y in zip(a, b)]
    assert ints(field.sub(a, b)) == [(x - y) % p for x, y in zip(a, b)]
    assert ints(field.mul(a, b)) == [x * y % p for x, y in zip(a, b)]
    assert ints(field.sum(a)) == sum(a) % p
    assert ints(field.to_int(a)) == [signed(x, p) for x in a]
    assert ints(field.from_int([-3 * x for x in a])) == [-3 * x % p for x in a]
    assert ints(field.inv([x for x in a if x])) == [pow(x, -1, p) for x in a if x]
    assert ints(field.decode(a)) == [signed(x, p) / 256 for x in a]


@pytest.mark.parametrize("quantizer", [Field(), Field(2**61 - 1, 20), FixedPoint(30)], ids=str)
@pytest.mark.parametrize("width", [16, 32, 64])
@given(data=st.data())
def test_encode_is_exact_or_an_error(quantizer, width, data):
    x = data.draw(st.floats(width=width) | st.integers(-9, 9).map(lambda n: n / 512))
    tensor = tf.constant(x, f"float{width}")
    exact = round(Fraction(x) * 2**quantizer.bits) if np.isfinite(x) else 2**99
    if abs(exact) > quantizer.largest:
        with pytest.raises(FedtfError, match="cannot encode"):
            quantizer.encode(tensor)
    else:
        stored = exact % quantizer.prime if isinstance(quantizer, Field) else exact
        assert ints(quantizer.encode(tensor)) == stored


def test_the_range_ends_exactly_where_floats_cannot_tell():
    field = Field(2**61 - 1, bits=0)
    assert ints(field.encode(2**60 - 1)) == 2**60 - 1
    for too_large in (2**60, 2.0**60, -(2.0**60)):
        with pytest.raises(FedtfError):
            field.encode(too_large)


@pytest.mark.parametrize("bad", [2e5, -2e5, np.nan, np.inf])
def test_a_bad_value_fails_in_a_graph_and_is_nan_under_xla(bad):
    field, x = Field(), tf.constant([1.0, bad])
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot encode"):
        tf.function(field.encode)(x)

    @tf.function(jit_compile=True)
    def chain(x):
        v = field.encode(x)
        doubled = field.truncate(field.mul(field.add(v, v), 256), seed=0)
        product = field.matmul(v[None], v[:, None])
        return field.decode(doubled), field.decode(field.sum(v)), field.decode(product)

    doubled, total, product = chain(x)
    np.testing.assert_array_equal(doubled, [2.0, np.nan])
    assert np.isnan(total)
    assert np.isnan(product).all()


@pytest.mark.parametrize("modulus", [1, 2, 9, 2**26, 561, 3215031751, 2**62, 7.0])
def test_a_modulus_must_be_an_odd_prime(modulus):
    with pytest.raises(FedtfError, match="prime"):
        Field(modulus)


@pytest.mark.parametrize(
    "call", [lambda f: f.decode(-1), lambda f: f.inv(0), lambda f: f.add(0.5, 1)]
)
def test_what_is_not_in_the_field_is_an_error(call):
    with pytest.raises(FedtfError):
        call(Field())


@pytest.mark.parametrize(("value", "bits"), [(5, 2), (-5, 2), (-1, 8), (-(2**59) + 2**38 + 3, 40)])
def test_truncation_is_unbiased(value, bits):
    field = Field(2**61 - 1)
    results = field.to_int(field.truncate(field.from_int([value] * 40_000), bits, seed=1)).numpy()
    ups = results - (value >> bits)
    assert set(ups) == {0, 1}
    assert stats.binomtest(ups.sum(), len(ups), value % 2**bits / 2**bits).pvalue > 1e-3


def test_truncation_is_exact_without_a_remainder():
    values = [0, 256, -256, 2**62 + 256, -(2**62) - 256] * 99
    assert ints(FixedPoint().truncate(values, 8, seed=(1, 2))) == [v // 256 for v in values]


def test_seeded_encoding_is_unbiased_and_the_same_in_every_mode():
    field, x = Field(), tf.fill([200, 200], -0.3 / 256)
    eager = field.encode(x, seed=4)
    assert abs(np.mean(field.to_int(eager)) + 0.3) < 0.01
    unknown_shape = [tf.TensorSpec([None, None])]
    for options in ({}, {"jit_compile": True}, {"input_signature": unknown_shape}):
        traced = tf.function(lambda x: field.encode(x, seed=tf.constant(4)), **options)
        np.testing.assert_array_equal(traced(x), eager)
    mapped = tf.data.Dataset.from_tensors(x).map(lambda x: field.encode(x, seed=(4, 0)))
    np.testing.assert_array_equal(next(iter(mapped)), eager)


@pytest.mark.parametrize(
    ("p", "length"),
    [
        (3, 0),
        (3, 2049),
        (2**61 - 1, 1),
        (2**26 - 5, 2049),
        *((p, 2**20 + 7) for p in (2**26 - 5, 2**31 - 1, 2**61 - 1)),
    ],
)
def test_long_products_and_sums_never_overflow(p, length):
    field, row = Field(p), tf.fill([1, length], tf.constant(p - 2, tf.int64))
    assert ints(field.matmul(row, row, transpose_b=True)) == [[4 * length % p]]
    assert ints(field.sum(row, axis=1)) == [-2 * length % p]


@pytest.mark.parametrize(
    ("p", "axis"),
    [(2**26 - 5, 0), (2**26 - 5, -1), (2**60 - 93, 0), (2**61 - 1, 0), (2**61 - 1, None)],
)
def test_long_sums_agree_with_big_integers(p, axis):
    v = np.random.default_rng(0).integers(p, size=(33, 7001))
    v[0] = v[:, 0] = p - 1
    assert ints(Field(p).sum(v, axis)) == np.array(v.astype(object).sum(axis) % p).tolist()
    for place, foreign in (((3, 5), p), ((32, 7000), -1), ((9, 9), -(2**63))):
        spoilt = v.copy()
        spoilt[place] = foreign
        with pytest.raises(FedtfError, match="from_int"):
            Field(p).sum(spoilt, axis)


@pytest.mark.parametrize(("p", "count"), [(257, 1), (257, 9), (2**61 - 1, 8), (2**61 - 1, 17)])
def test_a_list_of_long_tensors_adds_up_as_their_stack_does(p, count):
    field, v = Field(p), np.random.default_rng(0).integers(p, size=(count, 3, 7001))
    v[:, 0, 0] = p - 1
    expected = (v.astype(object).sum(0) % p).tolist()
    assert ints(field.sum(list(v), axis=0)) == expected
    assert ints(tf.function(field.sum)([{"w": tf.constant(t)} for t in v], 0)["w"]) == expected
    assert ints(field.sum(list(v), axis=1)) == ints(field.sum(v, axis=1))
    v[0, 2, 5] = p
    with pytest.raises(FedtfError, match="from_int"):
        field.sum(list(v), axis=0)


def test_the_many_tensors_of_a_model_are_each_encoded_and_added():
    field, rng = Field(), np.random.default_rng(0)
    shapes = [(), (0,), (3, 4), (2**17,), (5,), (2, 1, 3)] * 3
    nest = [rng.normal(size=shape).astype("fd"[n % 4 // 3]) for n, shape in enumerate(shapes)]
    others = [np.full(shape[n % 2 :], n) for n, shape in enumerate(shapes)]  # Some broadcast.

    def added(nest, others):
        return field.add(field.encode([*nest, None]), [*others, None])

    for run in [added] * 4 + [tf.function(added)]:
        *totals, frozen = run(nest, others)
        assert frozen is None
        for total, x, other in zip(totals, nest, others, strict=True):
            expected = (np.rint(x * 256).astype(int) + other) % field.prime
            np.testing.assert_array_equal(total, expected, strict=True)


@pytest.mark.parametrize("more", [0, 20])
@pytest.mark.parametrize("place", [0, 2, 3])
def test_one_bad_value_anywhere_in_a_nest_is_an_error(place, more):
    nest = [np.zeros(300, "f"), None, np.zeros(2**17, "f"), *np.zeros((1 + more, 5), "f")]
    nest[place][-1] = np.nan
    with pytest.raises(FedtfError, match="cannot encode"):
        Field().encode(nest)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot encode"):
        tf.function(Field().encode)(nest)


def test_a_list_of_nests_is_added_up_and_checked_whenever_the_call_recurs():
    field = Field()
    for v in np.random.default_rng(0).integers(field.prime, size=(4, 19, 30, 2)):
        nests = [{"w": part, "b": part[0], "frozen": None} for part in v]
        total, expected = field.sum(nests, 0), v.sum(0) % field.prime
        assert (ints(total["w"]), ints(total["b"])) == (expected.tolist(), expected[0].tolist())
    v[-1, -1, -1] = -1
    with pytest.raises(FedtfError, match="from_int"):
        field.sum(nests, 0)


@pytest.mark.parametrize("p", [2**60 - 93, 2**61 - 1])
def test_sixteen_of_the_largest_element_do_not_overflow(p):
    assert ints(Field(p).sum(np.full((16, 50), p - 1), 0)) == [p - 16] * 50


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [11, 13, 2**53 - 111, 2**61 - 1])
def test_encode_refuses_exactly_what_could_round_past_the_limit(p, dtype):
    field, limit = Field(p, bits=1), p // 2
    for edge in map(dtype, (limit, limit + 0.5)):
        for scaled in (np.nextafter(edge, 0), edge, np.nextafter(edge, 2 * edge)):
            for seed, rounding in ((None, round), (0, math.ceil)):
                fits = rounding(float(scaled)) <= limit
                with nullcontext() if fits else pytest.raises(FedtfError, match="cannot encode"):
                    field.encode(np.array([-scaled / 2], dtype), seed)


def test_a_sum_needs_no_known_rank():
    total = tf.function(Field(7).sum, input_signature=[tf.TensorSpec(None, tf.int64)])
    assert ints(total(np.full((3, 5), 4))) == 60 % 7


@pytest.mark.parametrize("place", [0, 77_777, -1])
@pytest.mark.parametrize("bad", [-1, 2**26 - 5, 2**32 + 1])
def test_one_foreign_value_in_a_long_tensor_is_found(place, bad):
    field, good = Field(), np.ones((21, 7001), np.int64)
    v = good.copy()
    v.flat[place] = bad
    for call in (
        lambda: field.decode(v),
        lambda: field.add(good, v),
        lambda: field.sum(v, 0),
        lambda: field.matmul(v, good, transpose_b=True),
        lambda: field.matmul(good, v, transpose_b=True),
    ):
        with pytest.raises(FedtfError, match="takes integers from 0"):
            call()


@every_prime
def test_the_largest_products_are_exact(p):
    for length in (1023, 2047):
        a = np.full((2, length), p - 1)
        assert ints(Field(p).matmul(a, a.T)) == [[length % p] * 2] * 2


@pytest.mark.parametrize("p", [3, 2**26 - 5, 2**32 + 15, 2**61 - 1])
def test_batched_products_agree_with_big_integers(p):
    rng, field = np.random.default_rng(0), Field(p)
    a, b = rng.integers(p, size=(2, 3, 70)), rng.integers(p, size=(70, 4))
    expected = (a.astype(object) @ b.astype(object) % p).tolist()
    assert ints(field.matmul(a, b)) == expected
    specs = [tf.TensorSpec([None] * rank, tf.int64) for rank in (3, 2)]
    turned = tf.function(lambda a, b: field.matmul(a, b, True, True), input_signature=specs)
    assert ints(turned(a.swapaxes(1, 2), b.T)) == expected


def test_a_masked_sum_of_100_devices_is_their_true_sum():
    field, rng = Field(2**31 - 1, bits=20), np.random.default_rng(0)
    updates = rng.normal(0, 0.01, (100, 50))
    masks = field.from_bytes(secrets.token_bytes(16 * updates.size), updates.shape)
    masks = field.sub(masks, tf.roll(masks, 1, 0))
    masked = field.add(field.encode(updates, summands=100), masks)
    total = field.decode(field.sum(masked, axis=0))
    np.testing.assert_array_equal(total, np.rint(updates * 2**20).sum(0) / 2**20)
    with pytest.raises(FedtfError, match="summands=100"):
        field.encode(10.3, summands=100)


@every_prime
def test_bytes_become_elements_as_little_endian_integers(p):
    # The quotient is estimated, so it is most at risk at and between large multiples of p.
    multiples = [(2**128 // p - 1 - 2**50 * n) * p for n in range(500)]
    hard = [n + rest for n in multiples for rest in (0, 1, p // 2, p - 1)] + [2**128 - 1]
    raw = np.random.default_rng(0).bytes(32_000) + b"".join(n.to_bytes(16, "little") for n in hard)
    expected = [int.from_bytes(raw[at : at + 16], "little") % p for at in range(0, len(raw), 16)]
    assert ints(Field(p).from_bytes(raw)) == expected


@pytest.mark.parametrize("p", [257, 2**61 - 1])
def test_simulated_masks_are_uniform(p):
    drawn = Field(p).uniform([100, 500], seed=3).numpy().ravel()
    assert stats.chisquare(np.bincount((drawn / p * 257 + 1e-9).astype(int))).pvalue > 1e-3


@pytest.mark.parametrize("shape", [[1000.5], [-40, -40], None])
def test_a_mask_needs_a_shape_of_whole_numbers(shape):
    with pytest.raises(FedtfError, match="Each size in shape"):
        Field().uniform(shape, seed=0)


def test_a_mask_is_the_same_however_its_shape_is_compiled():
    field = Field(101)
    longest = field.uniform([4000], seed=1).numpy()
    for size in [*range(2100, 2106)] * 4:  # Exact, padded, and then as a graph.
        np.testing.assert_array_equal(field.uniform([1, size], seed=1), [longest[:size]])


def test_one_bad_value_in_a_nest_is_refused_however_often_its_shapes_recur():
    for _ in range(4):
        good = Field().encode({"a": np.full(11, 0.5), "b": np.full(13, -1.0)})
        assert (ints(good["a"]), ints(good["b"])) == ([128] * 11, [2**26 - 261] * 13)
        with pytest.raises(FedtfError, match="cannot encode NaN"):
            Field().encode({"a": np.ones(11), "b": np.full(13, np.nan)})


def test_nests_keep_their_structure_and_draw_apart():
    field, half = Field(), np.full(300, 0.5 / 256)
    encoded = field.encode({"a": half, "b": [half, None]}, seed=0)
    decoded = field.decode(encoded)
    assert decoded["b"][1] is None
    assert 0.3 < np.mean(decoded["a"] != decoded["b"][0]) < 0.7


def test_random_bits_pass_statistical_tests():
    keys = [
        randomness.key_for(randomness.as_pair(seed), stream)
        for seed, stream in ((0, 0), (1, 0), ((0, 1), 0), (0, 1))
    ]
    draws = np.array(
        [randomness.uniform(randomness.Purpose.ENCODING, key, 2**18) for key in keys], np.float64
    )
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-3
    series = [*draws, *(np.roll(draws[0], lag) for lag in (1, 2, 256, 2**16))]
    assert np.abs(np.corrcoef(series) - np.eye(8)).max() < 4 / 2**9
    pairs = np.histogram2d(draws[0, ::2], draws[0, 1::2], 64)[0]
    assert stats.chisquare(pairs.ravel()).pvalue > 1e-3


def test_an_odd_size_draws_the_same_however_many_cores_there_are(monkeypatch):
    x = np.random.default_rng(0).normal(size=40_001).astype("f")
    monkeypatch.setattr(fused, "_EXACT_SIZES", 99)
    found = []
    for has_two in (False, True):
        monkeypatch.setattr(fused, "_HAS_TWO_CORES", has_two)
        draw = tf.function(
            lambda x: (Field().encode(x, 1), QSGD()(x, 1), Field().uniform(x.shape, seed=1))
        )
        found.append(np.float64(draw(x)))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("least", [2**10, 2**17])
def test_a_doubling_of_size_compiles_at_most_four_shapes(monkeypatch, least):
    shapes, function = set(), fused.traced

    def watched(kernel, constants, specs, jit):
        shapes.add(specs[0][0])
        return function(kernel, constants, specs, jit)

    monkeypatch.setattr(fused, "traced", watched)
    for size in range(least + 1, 2 * least, least // 12):
        encoded = FixedPoint(1).encode(tf.range(size, dtype=tf.float32))
        np.testing.assert_array_equal(encoded, 2 * np.arange(size))
    assert len(shapes) == 4


def test_one_number_applies_to_each_tensor_of_a_nest():
    field = Field()
    update = field.encode({"w": tf.constant([1.0, -2.0]), "b": tf.constant([0.5]), "frozen": None})
    for weighted in (field.mul(update, 3), tf.function(field.mul)(tf.constant(3), update)):
        found = field.decode(weighted)
        assert (found["w"].numpy().tolist(), found["b"], found["frozen"]) == ([3, -6], [1.5], None)


def test_autograph_rewrites_the_users_function_and_not_ours(monkeypatch):
    # It then raises what it would log, and it cannot rewrite all of our source.
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")

    @tf.function
    def doubled_if_positive(x):
        values = Field().encode([x, x])
        if x > 0:
            values = Field().mul(values, 2)
        return Field().decode(values[0])

    assert [float(doubled_if_positive(tf.constant(x))) for x in (1.5, -1.5)] == [3, -1.5]
