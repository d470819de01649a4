import numpy as np

import fedtf
from forking import printed_by

PROGRAM = """
import sys, tensorflow as tf, fedtf
tf.debugging.enable_check_numerics()
tf.data.experimental.enable_debug_mode()
tf.experimental.numpy.experimental_enable_numpy_behavior()
data = fedtf.load(sys.argv[1], memory=50_000)
x, _ = next(iter(data.stream(128, seed=0)))
cohort = next(iter(data.rounds(2, 8, seed=0)))
print(*(int(tf.reduce_sum(part)) for part in (fedtf.Field().encode(x), cohort.x)))
# The user's own code is still debugged.
print(bool(next(iter(data.batches(8).map(lambda x, y: tf.executing_eagerly())))))
try:
    x / 0
except tf.errors.InvalidArgumentError:
    print("checked")
"""


def test_tensorflow_s_global_modes_change_no_result(small):
    data = fedtf.load(small.path, memory=50_000)
    x, _ = next(iter(data.stream(128, seed=0)))
    sums = int(np.sum(x)) * 256, int(np.sum(next(iter(data.rounds(2, 8, seed=0))).x))
    assert printed_by(PROGRAM, small.path).split() == [*map(str, sums), "True", "checked"]
