"""Runs a kernel as one XLA computation, without compiling it again for every new size."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import tensorflow as tf

Specs = tuple[tuple[tuple[int | None, ...], tf.DType], ...]

# Each doubling of size gets at most four compilations: three exact sizes, which need no copy, and
# the power of two above them, to which all other sizes are padded.
_EXACT_SIZES = 3
_SMALLEST = 256
_exact: dict[Hashable, set[Hashable]] = defaultdict(set)
# An eager call becomes one graph once its shapes have come this often.
_CALLS_BEFORE_TRACING = 3


def fused(
    kernel: Callable[..., Any],
    constants: tuple[Hashable, ...],
    arrays: Sequence[tf.Tensor],
    others: Sequence[tf.Tensor] = (),
    filler: int = 0,
) -> Any:
    """`kernel(*constants, *arrays, *others)`, with `filler` added along the arrays' last axis.

    The caller cuts the results back to size, with `trimmed`.
    """
    specs = _specs([*arrays, *others])
    size = arrays[0].shape[-1]
    if size is None:
        size = tf.shape(arrays[0])[-1]
        ceiling = tf.constant([2**power for power in range(8, 31)] + [2**31 - 1])
        margin = tf.reduce_min(tf.where(ceiling >= size, ceiling, ceiling[-1])) - size
    else:
        is_exact = size > _SMALLEST and _earns_compiling((kernel, constants, specs), size, size)
        margin = 0 if is_exact else _ceiling(size) - size
    if tf.is_tensor(margin) or margin:
        margins = [[0, 0]] * (arrays[0].shape.rank - 1) + [[0, margin]]
        arrays = [tf.pad(array, margins, constant_values=filler) for array in arrays]
    return _function(kernel, constants, specs, True)(*arrays, *others)


def compiled(
    kernel: Callable[..., Any], constants: tuple[Hashable, ...], tensors: Sequence[tf.Tensor]
) -> Any:
    """`kernel(*constants, *tensors)` under XLA, for a caller that sees to the sizes itself."""
    return _function(kernel, constants, _specs(tensors), True)(*tensors)


def fused_if_common(
    kernel: Callable[..., Any], constants: tuple[Hashable, ...], tensors: Sequence[tf.Tensor]
) -> Any:
    """For a kernel that cannot be padded: XLA for a few shapes of each size, else plain ops."""
    sizes = [tensor.shape.num_elements() for tensor in tensors]
    shapes = tuple(tuple(tensor.shape) for tensor in tensors)
    is_large = None not in sizes and max(sizes) > _SMALLEST
    if is_large and _earns_compiling((kernel, constants), sum(sizes), shapes):
        return _function(kernel, constants, _specs(tensors, exact=True), True)(*tensors)
    return kernel(*constants, *tensors)


def replayed(
    function: Callable[..., Any], constants: tuple[Hashable, ...], tensors: Sequence[tf.Tensor]
) -> Any:
    """`function(*constants, *tensors)`. Eager calls that recur run as one graph, not op by op."""
    if tf.executing_eagerly():
        specs = _specs(tensors, exact=True)
        if next(_calls(function, constants, specs)) >= _CALLS_BEFORE_TRACING:
            return _function(function, constants, specs, False)(*tensors)
    return function(*constants, *tensors)


@functools.lru_cache(maxsize=512)
def _calls(*_: Hashable) -> Iterator[int]:
    return itertools.count(1)


def _ceiling(size: int) -> int:
    return max(_SMALLEST, 1 << (size - 1).bit_length())


def _earns_compiling(kernel: Hashable, size: int, shape: Hashable) -> bool:
    known = _exact[kernel, _ceiling(size)]
    if len(known) < _EXACT_SIZES:
        known.add(shape)
    return shape in known


def _specs(tensors: Sequence[tf.Tensor], exact: bool = False) -> Specs:
    return tuple((tuple(t.shape) if exact else (None,) * t.shape.rank, t.dtype) for t in tensors)


@functools.lru_cache(maxsize=1024)
def _function(
    kernel: Callable[..., Any], constants: tuple[Hashable, ...], specs: Specs, jit: bool
) -> Any:
    """The kernel traced once. A concrete function is also quicker to call."""

    def bound(*tensors: tf.Tensor) -> Any:
        return kernel(*constants, *tensors)

    with tf.init_scope():
        function = tf.function(bound, jit_compile=jit or None, autograph=False)
        return function.get_concrete_function(*(tf.TensorSpec(*spec) for spec in specs))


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
