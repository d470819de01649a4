"""What the TensorFlow operations share: fused kernels, randomness, nests and checks."""

from fedtf.memory import keep_freed_blocks

keep_freed_blocks()
