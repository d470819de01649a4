import os
import re

from support import python

PROGRAM = """
import tensorflow as tf
from fedtf import compress
for step in range(4):
    compress.RandomK(k=5)([tf.ones(1000), tf.ones(40_000)], seed=step)
"""


def test_a_kernel_is_not_compiled_again_when_eager_calls_become_a_graph():
    logging = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "device_compilation_profiler=1"}
    log = python("-c", PROGRAM, env=os.environ | logging, check=True).stderr
    assert set(re.findall(r"Compiled \S+ (\d+) times", log)) == {"1"}
