import numpy as np
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedtf.embedding.convolution import block, prepared

SIDES = st.integers(2, 35)


@settings(max_examples=12)
@given(SIDES, SIDES, st.integers(1, 3), st.booleans())
@example(2, 2, 2, False)
@example(2, 2, 2, True)
@example(4, 3, 1, True)
@example(16, 14, 2, True)
@example(2, 19, 2, True)
@example(5, 3, 2, True)
@example(28, 17, 3, True)
def test_every_form_of_a_block_convolves_and_pools(height, width, batch, on_cpu):
    rng = np.random.default_rng(0)
    shapes = (batch, height, width, 5), (3, 3, 5, 136), (136,), (3, 3, 136, 128), (128,)
    x, *weights = (np.float32(rng.normal(size=shape)) for shape in shapes)
    expected, layers = x, [weights[:2], weights[2:]]
    for kernel, bias in layers:
        expected = tf.nn.relu(tf.nn.conv2d(expected, kernel, 1, "SAME") + bias)
    expected = tf.nn.max_pool2d(expected, 2, 2, "VALID").numpy()

    layers = prepared(layers, height, width, on_cpu)
    assert not on_cpu or all(len(kernel.shape) == 3 for kernel, _ in layers)
    np.testing.assert_allclose(block(x, layers), expected, atol=1e-5 * expected.max())
