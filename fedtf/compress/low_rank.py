"""A compressor that sends two thin factors of a matrix."""

import math
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from fedtf.compress.base import Compressor, Payload
from fedtf.errors import whole_number
from fedtf.ops import randomness
from fedtf.ops.folds import is_long
from fedtf.ops.fused import fused, fused_if_common
from fedtf.ops.nests import Group
from fedtf.ops.randomness import Purpose
from fedtf.ops.shapes import as_one_device, dimensions, of_one_device, trimmed
from fedtf.ops.tensors import widened


@dataclass(frozen=True)
class PowerSGD(Compressor):
    """The projection on a subspace that power iteration finds (Vogels et al., 2019).

    A tensor is a matrix whose columns are its last axis. One that its factors would not shrink, as
    a bias, is sent whole. Each call starts from its seed, not from the last call's factors; more
    `iterations` make up for that.
    """

    rank: int = 1
    iterations: int = 1

    is_random = is_fusable = True

    def __post_init__(self) -> None:
        whole_number("rank", self.rank, 1)
        whole_number("iterations", self.iterations, 1)

    def pack(self, x: tf.Tensor, key: tf.Tensor | None) -> Payload:
        devices, *shape = dimensions(x)
        rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        if len(shape) < 2:
            return {"values": x}
        factor_bytes = self.rank * (rows + columns) * max(x.dtype.size, 4)
        if not tf.is_tensor(factor_bytes) and factor_bytes >= rows * columns * x.dtype.size:
            return {"values": x}
        blank = tf.zeros([self.rank, columns], tf.int8)
        start = trimmed(fused(_centred_noise, (), [blank], key=key), columns)
        matrices = tf.reshape(x, [devices, rows, columns])
        left, right = _factors(self.iterations, matrices, start)
        return {"left": left, "right": right}

    def unpack(self, payload: Payload, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
        if "values" in payload:
            return payload["values"]
        return tf.cast(_product(payload["left"], payload["right"]), dtype)

    def _is_worth_fusing(self, groups: list[Group]) -> bool:
        """Each QR takes half a second to compile. In a graph, or for several, that gains little."""
        return len(groups) == 1 and (tf.executing_eagerly() or any(map(is_long, groups[0] or ())))


def _centred_noise(blank: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    rank, columns = tf.unstack(tf.shape(blank))
    return randomness.uniform(Purpose.PROJECTING, key, columns, tf.range(rank)[:, None]) - 0.5


def _factors(iterations: int, matrices: tf.Tensor, start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    matrices = widened(matrices)
    right = as_one_device(tf.cast(start, matrices.dtype))
    for iteration in range(iterations):
        operands = [matrices, _levelled(right) if iteration else right]
        sketch = fused_if_common(_sketch, (), operands) if is_long(matrices) else _sketch(*operands)
        left = tf.linalg.qr(_levelled(sketch)).q
        right = _product(left, matrices, transpose_a=True)
    return left, right


def _sketch(matrices: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return _product(matrices, right, transpose_b=True)


def _product(a: tf.Tensor, b: tf.Tensor, **transposes: bool) -> tf.Tensor:
    if a.shape[0] == 1:  # oneDNN takes 0.1 ms longer to start a batch of products.
        return as_one_device(tf.matmul(of_one_device(a), of_one_device(b), **transposes))
    return tf.matmul(a, b, **transposes)


def _levelled(matrices: tf.Tensor) -> tf.Tensor:
    """Scaled to at most 1, so that products and norms neither overflow nor vanish."""
    largest = tf.reduce_max(tf.abs(matrices), (-2, -1), keepdims=True)
    return tf.math.divide_no_nan(matrices, largest)
