"""Counting right answers, in a form that can be added up over batches and devices."""

from typing import Any

import tensorflow as tf

from fedtf.errors import FedtfError
from fedtf.ops.tensors import as_tensor


def count_correct(outputs: Any, labels: Any, threshold: float = 0.5, mask: Any = None) -> tf.Tensor:
    """How many rows are predicted right, as an int64. A row with NaN is wrong.

    Several columns predict their argmax, and a single one whether it is above `threshold`. Labels
    are classes or one-hot. Only rows where `mask` is true are counted.

    >>> int(count_correct([[0.1, 0.9], [0.8, 0.2]], [1, 1]))
    1
    """
    outputs, labels = as_tensor(outputs), as_tensor(labels)
    mask = None if mask is None else tf.cast(as_tensor(mask), tf.bool)
    if not outputs.dtype.is_floating:
        raise FedtfError("count_correct takes float outputs. Decode field values first.")
    if outputs.shape.rank < 2 or (mask is not None and mask.shape.rank == outputs.shape.rank):
        outputs = outputs[..., None]
    if outputs.shape[-1] == 1:
        predicted = tf.cast(outputs[..., 0] > threshold, tf.int64)
    else:
        predicted = tf.argmax(outputs, -1)
    if labels.shape.rank == outputs.shape.rank:
        labels = labels[..., 0] if labels.shape[-1] == 1 else tf.argmax(labels, -1)
    if not labels.shape.is_compatible_with(predicted.shape):
        raise FedtfError(
            f"Labels of the shape {labels.shape} do not fit outputs of {outputs.shape}."
        )
    right = tf.cast(predicted, tf.float64) == tf.cast(labels, tf.float64)
    right &= ~tf.reduce_any(tf.math.is_nan(outputs), -1)
    return tf.math.count_nonzero(right if mask is None else right & mask)
