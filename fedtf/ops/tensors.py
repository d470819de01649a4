"""Takes users' values as tensors, and checks them eagerly and in graphs alike."""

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


def checked(result: Any, holds: tf.Tensor, message: str | tf.Tensor) -> Any:
    """`result`, if `holds`. XLA drops this check."""
    if tf.executing_eagerly():
        if not holds:
            raise FedtfError(message)
        return result
    with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[message])]):
        return tf.nest.map_structure(
            lambda part: None if part is None else tf.identity(part), result
        )


def widened(x: tf.Tensor) -> tf.Tensor:
    """At least float32."""
    return x if x.dtype == tf.float64 else tf.cast(x, tf.float32)


def known(name: str, value: Any) -> Any:
    """Tensors as NumPy's values, for what is decided in Python."""
    if isinstance(value, list | tuple):
        return [known(name, part) for part in value]
    # A graph would keep the value that a variable had as it was traced.
    if tf.is_symbolic_tensor(value) or (hasattr(value, "assign") and not tf.executing_eagerly()):
        raise FedtfError(f"{name} must be known in Python, not a tensor or variable of a graph.")
    return np.asarray(value.numpy())[()] if hasattr(value, "numpy") else value
