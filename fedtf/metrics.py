"""Counting right answers, in a form that can be added up over batches and devices."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fedtf.errors import FedtfError
from fedtf.ops.calls import replayed
from fedtf.ops.folds import is_long
from fedtf.ops.fused import fused_if_common
from fedtf.ops.shapes import check_has_rank, dimensions
from fedtf.ops.tensors import as_tensor, checked

_FEW_COLUMNS = 16


def count_correct(outputs: Any, labels: Any, threshold: float = 0.5, mask: Any = None) -> tf.Tensor:
    """How many rows are predicted right, as an int64. A row with NaN is wrong.

    Several columns predict their argmax, and a single one whether it is above `threshold`. Labels
    are classes or one-hot. Only rows where `mask` is true are counted.

    >>> int(count_correct([[0.1, 0.9], [0.8, 0.2]], [1, 1]))
    1
    """
    given = [as_tensor(part) for part in (outputs, labels, threshold, mask) if part is not None]
    if not given[0].dtype.is_floating:
        raise FedtfError("count_correct takes float outputs. Decode field values first.")
    check_has_rank("count_correct", *given)
    count, *is_binary = replayed(_counted, (), given)
    for holds in is_binary:
        count = checked(count, holds, "A single column of outputs needs labels of 0 and 1.")
    return count


def _counted(
    outputs: tf.Tensor, labels: tf.Tensor, threshold: tf.Tensor, mask: tf.Tensor | None = None
) -> list[tf.Tensor]:
    """The count and, for a single column, whether the labels are 0 and 1."""
    if outputs.shape.rank < max(2, labels.shape.rank):
        outputs = outputs[..., None]
    if mask is not None and mask.shape.rank >= outputs.shape.rank:
        must_be_column = mask.shape[-1] is None and mask.shape.rank > labels.shape.rank
        mask = tf.squeeze(mask, -1) if must_be_column or mask.shape[-1] == 1 else mask
    if mask is not None and mask.shape.rank == outputs.shape.rank:
        outputs = outputs[..., None]
    if labels.shape.rank == outputs.shape.rank:
        labels = _by_width(labels, lambda: labels[..., 0], lambda: _classes(labels))
    if not labels.shape.is_compatible_with(outputs.shape[:-1]):
        raise FedtfError(
            f"Labels of the shape {labels.shape} do not fit outputs of {outputs.shape}."
        )
    if mask is not None and not mask.shape.is_compatible_with(labels.shape):
        raise FedtfError(f"A mask of the shape {mask.shape} does not fit labels of {labels.shape}.")
    if not labels.shape.is_fully_defined():  # Or a shape that does not fit would be broadcast.
        shapes = tf.shape(outputs)[:-1], *([] if mask is None else [tf.shape(mask)])
        fit = tf.reduce_all(tf.stack(shapes) == tf.shape(labels))
        labels = checked(labels, fit, "The labels or the mask do not fit the outputs.")
    labels, counts = tf.cast(labels, tf.float64), True if mask is None else tf.cast(mask, tf.bool)
    is_binary = []
    if outputs.shape[-1] in (1, None):
        is_other = tf.reduce_any((labels != 0) & (labels != 1) & counts)
        is_binary.append(~(is_other & (dimensions(outputs)[-1] == 1)))
    predicted = _by_width(
        outputs, lambda: _above(outputs[..., 0], threshold), lambda: _argmax(outputs)
    )
    right = (predicted == labels) & (predicted >= 0)
    return [tf.math.count_nonzero(right if mask is None else right & counts), *is_binary]


def _by_width(
    x: tf.Tensor, of_one: Callable[[], tf.Tensor], of_several: Callable[[], tf.Tensor]
) -> tf.Tensor:
    """Classes as float64, by the number of columns, which a graph may not know."""
    if x.shape[-1] is not None:
        return tf.cast(of_one() if x.shape[-1] == 1 else of_several(), tf.float64)
    return tf.where(tf.shape(x)[-1] == 1, *(tf.cast(f(), tf.float64) for f in (of_one, of_several)))


def _above(column: tf.Tensor, threshold: tf.Tensor) -> tf.Tensor:
    above = tf.cast(column > tf.cast(threshold, column.dtype), tf.int32)
    return tf.where(tf.math.is_nan(column), -1, above)


def _classes(one_hot: tf.Tensor) -> tf.Tensor:
    """A row of zeros, as in a round's padding, has none."""
    return tf.where(tf.reduce_any(tf.cast(one_hot, tf.bool), -1), tf.argmax(one_hot, -1), -1)


def _argmax(outputs: tf.Tensor) -> tf.Tensor:
    """The first of the largest columns, or −1 for a row with NaN."""
    if (outputs.shape[-1] or 0) > _FEW_COLUMNS or not is_long(outputs):
        return _argmax_by_row(outputs)
    return fused_if_common(_argmax_by_column, (), [outputs], _argmax_by_row)


def _argmax_by_row(outputs: tf.Tensor) -> tf.Tensor:
    has_nan = tf.reduce_any(tf.math.is_nan(outputs), -1)
    return tf.where(has_nan, -1, tf.argmax(outputs, -1, tf.int32))


def _argmax_by_column(outputs: tf.Tensor) -> tf.Tensor:
    """Many rows at a time, where `tf.argmax` takes one short row after another."""
    columns = tf.unstack(outputs, axis=-1)
    largest, place = functools.reduce(tf.maximum, columns), -1
    for index, column in reversed(list(enumerate(columns))):
        place = tf.where(column == largest, index, place)
    return tf.where(functools.reduce(tf.logical_or, map(tf.math.is_nan, columns)), -1, place)
