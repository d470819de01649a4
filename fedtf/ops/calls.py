"""Traces a function once for its constants and shapes, and calls the trace cheaply."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import optimization_barrier
from tensorflow.python.autograph.core import config as autograph
from tensorflow.python.data.ops import debug_mode
from tensorflow.python.eager import context, execute
from tensorflow.python.eager.record import could_possibly_record
from tensorflow.python.framework.type_spec import register_type_spec_from_value_converter
from tensorflow.python.util import _pywrap_util_port

from fedtf.ops.vectorizing import called_whole

Specs = tuple[tuple[tuple[int | None, ...] | None, tf.DType], ...]
Trace = Callable[[Sequence[tf.Tensor]], Any]

# An eager call becomes one graph once its shapes have come this often.
_CALLS_BEFORE_TRACING = 3
_is_bound_for_a_graph = ContextVar("is_bound_for_a_graph", default=False)
# Set for a call whose options keep changing: nothing that depends on them is traced or compiled.
is_op_by_op = ContextVar("is_op_by_op", default=False)

# In a user's `tf.function`, AutoGraph would take seconds to rewrite our source, and gain nothing.
autograph.CONVERSION_RULES += (autograph.DoNotConvert("fedtf"),)


def replayed(
    function: Callable[..., Any], constants: tuple[Hashable, ...], tensors: Sequence[tf.Tensor]
) -> Any:
    """`function(*constants, *tensors)`. Eager calls that recur run as one graph, not op by op."""
    if tf.executing_eagerly() and not is_op_by_op.get():
        specs = specs_of(tensors)
        if next(calls_of(function, constants, specs)) >= _CALLS_BEFORE_TRACING:
            return traced(function, constants, specs, False)(tensors)
    with _is_bound_for_a_graph.set(True):
        return function(*constants, *tensors)


@contextmanager
def without_debugging() -> Iterator[None]:
    """For our own traces, which `enable_check_numerics` and `tf.data`'s debug mode would break."""
    state = context.context()
    is_in_callback, debugs_data = state.invoking_op_callbacks, debug_mode.DEBUG_MODE
    state.invoking_op_callbacks, debug_mode.DEBUG_MODE = True, False
    try:
        yield
    finally:
        state.invoking_op_callbacks = is_in_callback
        debug_mode.DEBUG_MODE |= debugs_data  # Another thread may have restored it already.


def with_specs[Nest](kind: type[Nest]) -> type[Nest]:
    """Tells TensorFlow the specs of a nest of ours, which a graph needs for a value per replica."""
    specs = functools.partial(tf.nest.map_structure, tf.type_spec_from_value)
    register_type_spec_from_value_converter(kind, specs)
    return kind


def is_under_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def has_onednn() -> bool:
    return bool(_pywrap_util_port.IsMklEnabled())


def apart(result: Any) -> Any:
    """Under XLA, keeps what made `result` out of the loops that use it."""
    if not is_under_xla():
        return result
    with_gradient = tf.grad_pass_through(_barrier)  # The op has none of its own.
    return tf.nest.map_structure(
        lambda part: (with_gradient if part.dtype.is_floating else _barrier)(part), result
    )


def _barrier(tensor: tf.Tensor) -> tf.Tensor:
    return optimization_barrier(tensor)[0]


def specs_of(tensors: Sequence[tf.Tensor]) -> Specs:
    return tuple([(tensor._shape_tuple(), tensor.dtype) for tensor in tensors])


@functools.lru_cache(maxsize=1024)
def traced(
    function: Callable[..., Any], constants: tuple[Hashable, ...], specs: Specs, jit: bool
) -> Trace:
    def bound(*tensors: tf.Tensor) -> Any:
        return function(*constants, *tensors)

    with tf.init_scope(), without_debugging():
        graph = tf.function(bound, jit_compile=jit or None, autograph=False)
        graph = graph.get_concrete_function(*(tf.TensorSpec(*spec) for spec in specs))
    name, outputs, model = graph.name.decode(), len(graph.outputs), graph.structured_outputs
    captured = graph.captured_inputs

    def call(tensors: Sequence[tf.Tensor]) -> Any:
        state = context.context()
        if could_possibly_record() or not state.executing_eagerly():
            return called_whole(graph, tensors)
        if jit and _is_bound_for_a_graph.get():
            # XLA compiles a kernel once for all graphs that call it, but again for a direct call.
            return traced(graph, (), specs_of(tensors), False)(tensors)
        # As one op, which saves 0.1 ms of Python but has no gradient.
        return packed(model, iter(execute.execute(name, outputs, [*tensors, *captured], (), state)))

    return call


@functools.lru_cache(maxsize=4096)
def calls_of(*_: Hashable) -> Iterator[int]:
    return itertools.count(1)


def packed(model: Any, flat: Iterator[tf.Tensor]) -> Any:
    """`tf.nest.pack_sequence_as`, which takes as long as a small operation."""
    kind = type(model)
    if kind is tuple or kind is list:
        return kind([packed(part, flat) for part in model])
    if kind is tf.TensorSpec or isinstance(model, tf.Tensor):
        return next(flat)
    if kind is dict:
        return dict.fromkeys(model) | {name: packed(model[name], flat) for name in sorted(model)}
    if hasattr(kind, "_make"):
        return kind._make([packed(part, flat) for part in model])
    return model and tf.nest.map_structure(lambda _: next(flat), model)
