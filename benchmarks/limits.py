"""For each operation, the passes over memory that its method needs, with nothing else in them.

Each is a name, and a function of the operation's inputs, in TensorFlow's quickest kernels.
"""

import functools

import numpy as np
import tensorflow as tf

from fedtf.ops import randomness
from fedtf.ops.calls import apart
from fedtf.ops.folds import row_sums, sliced
from fedtf.ops.randomness import Purpose

fused = functools.partial(tf.function, jit_compile=True, autograph=False)


def in_graph(function, jit=None):
    # The lambda gives all one signature: `tf.function` takes 0.1 ms to fill in defaults.
    return tf.function(lambda *given: function(*given), jit_compile=jit, autograph=False)


def _read(x):
    """Folded before it is reduced, since XLA's own reduction is slower than memory."""
    flat = tf.reshape(x, [-1])
    return tf.reduce_any(functools.reduce(tf.add, sliced(flat)[0]) == 1)


def _write(inputs, dtype):
    joined = functools.reduce(tf.add, [x for x in inputs if x.shape == inputs[0].shape]) + 1
    return tf.cast(joined if joined.dtype == dtype else tf.cast(joined, tf.int32), dtype)


def moving(dtype):
    return "moving the bytes", fused(lambda *inputs: _write(inputs, dtype))


def checking(dtype):
    """XLA has no kernel that both writes and reduces on a CPU, so a check is a second pass."""

    def kernel(*inputs):
        result = _write(inputs, dtype)
        has_two_operands = inputs[-1] is not inputs[0] and inputs[-1].shape == inputs[0].shape
        return result, _read(result if has_two_operands else inputs[0])

    return "a pass to write, one to check", fused(kernel)


def hashing(size):
    def kernel(seed):
        low, high = (
            randomness.words(Purpose.MASKING, randomness.key_for(seed), size, lane)
            for lane in (0, 1)
        )
        return tf.cast(apart(low ^ high), tf.int64)

    return "hashing 64 bits for each", fused(kernel)


def _after_reading(x, *_):
    return tf.where(_read(x), x, -x)


def _drawing(x, seed):
    step = tf.sqrt(row_sums(x * x))
    return (
        tf.floor(
            x / step + randomness.uniform(Purpose.LEVELLING, randomness.key_for(seed), x.shape[0])
        )
        * step
    )


def _multiplying(m, _):
    left = _by_rows(m, m[:2])
    return tf.matmul(left, tf.matmul(left, m, transpose_a=True))


@fused
def _by_rows(a, b):
    return tf.matmul(a, b, transpose_b=True)


def _in_limbs(a, b):
    """The prime's 26 bits need two limbs of one factor, for sums that a float64 holds exactly."""
    a, b = tf.cast(a, tf.float64), tf.cast(b, tf.float64)
    return tf.matmul(a, b), tf.matmul(a, b + 1)


def _filling(x, *_):
    return tf.where(_read(x), tf.ones_like(x), tf.zeros_like(x))


def picking(size):
    """Of places that are drawn already."""
    places = np.random.default_rng(0).choice(size, (size // 100, 1), replace=False).astype(np.int32)

    def kernel(x, _):
        values = tf.gather_nd(x, places) + tf.cast(_read(x), x.dtype)
        return tf.tensor_scatter_nd_update(tf.zeros_like(x), places, values)

    return "a pass to read, one to fill, and moving 1%", fused(kernel)


def _feeding_back(x, residual):
    owed = x + residual
    return owed, _filling(owed)


READING = "reading it", fused(lambda x, *_: _read(x))
SELECTING = "a pass to read, one to fill", fused(_filling)
SCALING = "a pass for the scale, one to write", fused(_after_reading)
DRAWING = "a pass for the norm, one to draw", fused(_drawing)
FEEDING_BACK = "a pass to add, one to read, one to fill", fused(_feeding_back)
MULTIPLYING = "its three products", _multiplying
IN_LIMBS = "two float64 products", fused(_in_limbs)
