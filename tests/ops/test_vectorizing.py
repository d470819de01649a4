import numpy as np
import pytest
import tensorflow as tf

from fedtf import Field
from fedtf.compress import RandomK, TopK

X = tf.constant(np.random.default_rng(0).normal(size=(2, 140_000)), tf.float32)
SEEDS = tf.constant([[1, 2], [3, 4]], tf.int64)


def assert_is_vectorized(function, jit=False):
    expected = [function(x, seed) for x, seed in zip(X, SEEDS)]
    whole = tf.function(
        lambda *rows: tf.vectorized_map(lambda r: function(*r), rows), jit_compile=jit
    )
    np.testing.assert_array_equal(whole(X, SEEDS), expected)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("c", [TopK(k=1400), RandomK(k=1400)], ids=["TopK", "RandomK"])
def test_long_tensors_are_compressed_as_they_are_alone(c, jit):
    assert_is_vectorized(c, jit)


def test_one_rows_indices_do_not_shift_the_next_rows_under_xla():
    assert_is_vectorized(lambda x, _: tf.sort(TopK(k=1400).compress(x).indices), jit=True)


def test_a_function_that_was_traced_outside_is_vectorized():
    assert_is_vectorized(tf.function(lambda x, _: TopK(k=10)(x)))


def test_the_kernel_is_called_for_each_row_and_not_taken_apart():
    encode = tf.function(lambda x: tf.vectorized_map(Field().encode, x))
    library = encode.get_concrete_function(X).graph.as_graph_def().library.function
    compiled = {f.signature.name for f in library if "_XlaMustCompile" in f.attr}
    in_loops = [node for f in library if "while_body" in f.signature.name for node in f.node_def]
    assert compiled & {node.attr["f"].func.name for node in in_loops}
    np.testing.assert_array_equal(encode(X), Field().encode(X))


def test_a_value_out_of_range_is_still_an_error():
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.vectorized_map(Field().encode, X * [[1], [1e9]])


def test_a_gradient_passes_through_it_and_within_it():
    def gradient(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            received = function(x, 1)
        return tf.convert_to_tensor(tape.gradient(received, x))

    random = RandomK(k=1400)
    through = gradient(lambda x, seed: tf.vectorized_map(lambda row: random(row, seed), x), X)
    within = tf.vectorized_map(lambda row: gradient(random, row), X)
    for found in (through, within):
        np.testing.assert_array_equal(found, [random(x, 1) != 0 for x in X])
