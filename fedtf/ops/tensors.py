"""Takes users' values as tensors and nests, and checks them eagerly and in graphs alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError


def as_tensor(value: Any) -> tf.Tensor:
    """Python's numbers become int64 and float64, which hold them; TensorFlow would round them."""
    if isinstance(value, tf.Tensor):
        return value
    if not isinstance(value, np.ndarray) and is_plain(value):
        value = np.asarray(value)
        if value.dtype == object:
            raise FedtfError("These numbers do not fit in 64 bits.")
    # A Keras variable is not a TensorFlow one, but converts to a tensor all the same.
    return tf.convert_to_tensor(value)


def is_plain(value: Any) -> bool:
    """Whether this is a Python number, or lists of them: one tensor, and not a nest."""
    if isinstance(value, list | tuple):
        return not hasattr(value, "_fields") and all(map(is_plain, value))
    return isinstance(value, int | float | np.generic)


def is_nest(value: Any) -> bool:
    return tf.nest.is_nested(value) and not is_plain(value)


def leaves(nest: Any) -> list[Any]:
    """A nest's tensors. None, as for a variable with no gradient, stays None."""
    flat = tf.nest.flatten(nest) if is_nest(nest) else [nest]
    return [None if leaf is None else as_tensor(leaf) for leaf in flat]


def packed_like(nest: Any, flat: list[Any]) -> Any:
    return tf.nest.pack_sequence_as(nest, flat) if is_nest(nest) else flat[0]


def map_leaves(function: Callable[..., Any], *nests: Any) -> Any:
    """`function(index, *leaves)` over nests of one structure."""
    if all(isinstance(nest, tf.Tensor) for nest in nests):
        return function(0, *nests)
    for other in () if any(map(is_plain, nests)) else nests[1:]:
        tf.nest.assert_same_structure(nests[0], other, check_types=False)
    groups = enumerate(zip(*map(leaves, nests), strict=True))
    results = [None if group[0] is None else function(n, *group) for n, group in groups]
    return packed_like(nests[0], results)


def checked(result: Any, holds: tf.Tensor, message: str | tf.Tensor) -> Any:
    """`result`, if `holds`. XLA drops this check."""
    if tf.executing_eagerly():
        if not holds.numpy():
            raise FedtfError(message)
        return result
    with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[message])]):
        return tf.nest.map_structure(tf.identity, result)


def widened(x: tf.Tensor) -> tf.Tensor:
    """At least float32."""
    return x if x.dtype == tf.float64 else tf.cast(x, tf.float32)
