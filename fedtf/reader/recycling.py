"""Has a large batch take over an earlier one's memory. Fresh pages cost ten times its parsing.

XLA writes a variable in place only if nothing else refers to its memory, so a batch that the user
keeps is never overwritten.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from fedtf.ops.fused import compiled
from fedtf.reader.tfdata import local_variable

LEAST_BYTES = 2**25  # glibc reliably reuses smaller blocks.
_MOST_PADDED = 3


class Buffers:
    """They belong to one iterator, and are used in turn."""

    def __init__(self, count: int, width: int, dtype: tf.DType) -> None:
        self._width, self._dtype = width, dtype
        self._handles = [local_variable(self._blank(0)) for _ in range(count)]

    def turn(self, rows: Any) -> Any:
        """Readies the oldest buffer, and gives its rows. Where those vary, it may have more."""
        oldest, *others = map(self._read, self._handles)
        held = tf.shape(oldest)[0]
        if tf.is_tensor(rows):
            rows = tf.where((rows <= held) & (held <= _MOST_PADDED * rows), held, rows)
        ready = tf.cond(held == rows, lambda: oldest, lambda: self._blank(rows))
        moves = zip(self._handles, others)
        moved = [tf.raw_ops.AssignVariableOp(resource=to, value=value) for to, value in moves]
        with tf.control_dependencies(moved):  # Or the first variable may still refer to it.
            tf.raw_ops.AssignVariableOp(resource=self._handles[-1], value=ready)
        return rows

    def filled(
        self,
        kernel: Callable[..., Any],
        constants: tuple[Hashable, ...],
        tensors: Sequence[tf.Tensor],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """As `compiled`, for a kernel with two results. The first goes into the ready buffer."""
        other = compiled(_assigning, (kernel, constants), [self._handles[-1], *tensors])
        return self._read(self._handles[-1]), other

    def _read(self, handle: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=self._dtype)

    def _blank(self, rows: Any) -> tf.Tensor:
        return tf.raw_ops.Empty(shape=[rows, self._width], dtype=self._dtype)


def _assigning(
    kernel: Callable[..., Any],
    constants: tuple[Hashable, ...],
    handle: tf.Tensor,
    *tensors: tf.Tensor,
) -> tf.Tensor:
    result, other = kernel(*constants, *tensors)
    tf.raw_ops.AssignVariableOp(resource=handle, value=result)
    return other
