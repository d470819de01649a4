"""Traces a function once for its constants and shapes, and calls the trace cheaply."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

Specs = tuple[tuple[tuple[int | None, ...], tf.DType], ...]

# An eager call becomes one graph once its shapes have come this often.
_CALLS_BEFORE_TRACING = 3


def replayed(
    function: Callable[..., Any], constants: tuple[Hashable, ...], tensors: Sequence[tf.Tensor]
) -> Any:
    """`function(*constants, *tensors)`. Eager calls that recur run as one graph, not op by op."""
    if tf.executing_eagerly():
        specs = specs_of(tensors)
        if next(_calls(function, constants, specs)) >= _CALLS_BEFORE_TRACING:
            return _called(traced(function, constants, specs, False), tensors)
    return function(*constants, *tensors)


def is_under_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def specs_of(tensors: Sequence[tf.Tensor]) -> Specs:
    return tuple((tuple(tensor.shape), tensor.dtype) for tensor in tensors)


@functools.lru_cache(maxsize=1024)
def traced(
    function: Callable[..., Any], constants: tuple[Hashable, ...], specs: Specs, jit: bool
) -> Any:
    def bound(*tensors: tf.Tensor) -> Any:
        return function(*constants, *tensors)

    with tf.init_scope():
        graph = tf.function(bound, jit_compile=jit or None, autograph=False)
        return graph.get_concrete_function(*(tf.TensorSpec(*spec) for spec in specs))


@functools.lru_cache(maxsize=512)
def _calls(*_: Hashable) -> Iterator[int]:
    return itertools.count(1)


def _called(graph: Any, tensors: Sequence[tf.Tensor]) -> Any:
    """As one op, which saves 0.13 ms of Python but has no gradient."""
    if could_possibly_record():
        return graph(*tensors)
    types = [output.dtype for output in graph.outputs]
    flat = tf.raw_ops.StatefulPartitionedCall(args=tensors, Tout=types, f=graph)
    return _packed(graph.structured_outputs, iter(flat))


def _packed(model: Any, flat: Iterator[tf.Tensor]) -> Any:
    """`tf.nest.pack_sequence_as`, which takes as long as a small operation."""
    if isinstance(model, dict):
        return dict.fromkeys(model) | {name: _packed(model[name], flat) for name in sorted(model)}
    return next(flat) if isinstance(model, tf.Tensor) else tuple(_packed(m, flat) for m in model)
