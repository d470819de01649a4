"""Has `tf.vectorized_map` call a kernel for each long row, and not take it apart into plain ops."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.parallel_for import pfor

# Values. For fewer, starting the kernel for each row takes longer than plain ops on them all.
_LEAST_LOOPED = 2**13


def called_whole(kernel: Any, tensors: Sequence[tf.Tensor]) -> Any:
    """`kernel(*tensors)`, for a concrete function."""
    result = kernel(*tensors)
    if tf.executing_eagerly() or not (outputs := _in_a_graph(result)):
        return result
    sizes = [tensor.shape.num_elements() for tensor in (*tensors, *outputs)]
    if None in sizes or max(sizes) >= _LEAST_LOOPED:
        outputs[0].op.pfor_converter = partial(_in_a_loop, kernel, len(tensors), len(outputs))
    return result


def _in_a_graph(result: Any) -> list[tf.Tensor]:
    return list(filter(tf.is_symbolic_tensor, tf.nest.flatten(result)))


def _in_a_loop(kernel: Any, inputs: int, outputs: int, call: Any) -> list[Any]:
    if len(call.outputs) > outputs:  # A gradient has made it return its steps too.
        return pfor._pfor_converter_registry[call.op_type](call)

    def of_row(row: tf.Tensor) -> list[tf.Tensor]:
        given = [tf.gather(x.t, row) if x.is_stacked else x.t for x in call.inputs[:inputs]]
        return _in_a_graph(called_whole(kernel, given))

    rows, specs = call.pfor.loop_len_vector[0], list(map(tf.TensorSpec.from_tensor, call.outputs))
    return list(map(pfor.wrap, tf.map_fn(of_row, tf.range(rows), fn_output_signature=specs)))
