"""Shapes that may or may not be known while tracing."""

import math
from typing import Any

import tensorflow as tf

from fedtf.errors import FedtfError


def check_has_rank(operation: str, *tensors: tf.Tensor) -> None:
    if any(tensor.shape.rank is None for tensor in tensors):
        raise FedtfError(f"{operation} must know the number of axes. Set it with tf.ensure_shape.")


def trimmed(array: tf.Tensor, size: int | tf.Tensor) -> tf.Tensor:
    """The first `size` entries of the last axis."""
    if not tf.is_tensor(size) and array.shape[-1] == size:
        return array
    rank = array.shape.rank
    return tf.slice(array, [0] * rank, [-1] * (rank - 1) + [size])


def dimensions(tensor: tf.Tensor) -> list[Any]:
    """The shape, as ints where it is known and as tensors where it is not."""
    static = tensor.shape.as_list()
    dynamic: Any = tf.shape(tensor) if None in static else None
    return [dynamic[axis] if size is None else size for axis, size in enumerate(static)]


def shaped_like(flat: tf.Tensor, model: tf.Tensor) -> tf.Tensor:
    """The start of `flat`, in the shape of `model`."""
    if model.shape.is_fully_defined():
        return tf.reshape(trimmed(flat, model.shape.num_elements()), model.shape)
    result = tf.reshape(trimmed(flat, tf.size(model)), tf.shape(model))
    result.set_shape(model.shape)
    return result


def by_device(x: tf.Tensor) -> tf.Tensor:
    """`[devices, values]`"""
    devices, *shape = dimensions(x)
    return tf.reshape(x, [devices, math.prod(shape)])


def as_one_device(x: tf.Tensor) -> tf.Tensor:
    """A reshape, since the graph optimiser merges those, and not `expand_dims`."""
    return tf.reshape(x, [1, *dimensions(x)])


def of_one_device(x: tf.Tensor) -> tf.Tensor:
    """Undoes `as_one_device`."""
    return tf.reshape(x, dimensions(x)[1:])


def rounded_up(size: tf.Tensor, least: int, long: int) -> tf.Tensor:
    """To a power of two from `least`, or from `long` on to one of four sizes in each doubling."""
    steps = (quarters << power for power in range(29) for quarters in range(4, 8))
    sizes = [n for n in steps if n >= (least if n.bit_count() == 1 else long)]
    return tf.reduce_min(tf.where(size <= sizes, sizes, tf.int32.max))
