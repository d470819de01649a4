"""What the TensorFlow operations share: fused kernels, randomness, nests and checks."""
