"""Runs a kernel as one XLA computation, without compiling it again for every new size."""

import functools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import whole_number
from fedtf.ops.calls import (
    Specs,
    Trace,
    apart,
    is_op_by_op,
    is_under_xla,
    replayed,
    specs_of,
    traced,
)
from fedtf.ops.folds import LONG
from fedtf.ops.shapes import rounded_up

# Each doubling of size gets at most four compilations: three exact sizes, which need no copy, and
# the power of two above them, to which all other sizes are padded.
_EXACT_SIZES = 3
_SMALLEST = 256
# Values in all. Beyond this, calls hardly count, and one computation would hold more memory.
_SHORT = 2**24
_HAS_TWO_CORES = os.cpu_count() == 2
_exact: dict[Hashable, set[Hashable]] = defaultdict(set)
_first_variants: dict[Hashable, Hashable] = {}


def fused(
    kernel: Callable[..., Any],
    constants: tuple[Hashable, ...],
    arrays: Sequence[tf.Tensor],
    others: Sequence[tf.Tensor] = (),
    filler: int = 0,
    key: tf.Tensor | None = None,
) -> Any:
    """`kernel(*constants, *arrays, *others)`, with `filler` added along the arrays' last axis.

    The caller cuts the results back to size, with `trimmed`. A kernel that draws gets `key` last.
    """
    others = [*others] if key is None else [*others, key]
    size = arrays[0].shape[-1]
    if is_op_by_op.get() and not is_steady(kernel, size, (constants, *arrays[0].shape[:-1])):
        return kernel(*constants, *arrays, *others)
    if size is None:
        margin = _margin_in_graph(tf.shape(arrays[0])[-1])
    else:
        kind = kernel, constants, tuple(array.dtype for array in arrays)
        is_exact = _earns_compiling(kind, size, size)
        is_exact |= size > 0 and is_under_xla()  # Which compiles for these shapes anyway.
        margin = 0 if is_exact else _ceiling(size) - size
        if is_exact and key is not None and not is_vectorised(size):
            return compiled(_evened, (kernel, constants, len(arrays), filler), [*arrays, *others])
    if tf.is_tensor(margin) or margin:
        arrays = _padded(arrays, margin, filler)
    return compiled(kernel, constants, [*arrays, *others])


def is_steady(kernel: Hashable, size: int, variant: Hashable) -> bool:
    """Whether it is the kernel's first variant, as it is if no changing option reaches it."""
    return _first_variants.setdefault((kernel, _ceiling(size)), variant) == variant


def is_vectorised(size: int) -> bool:
    """XLA does not vectorise a loop of odd length that it shares between exactly two threads."""
    return not (size % 2 and _HAS_TWO_CORES)


def _evened(
    kernel: Callable[..., Any],
    constants: tuple[Hashable, ...],
    count: int,
    filler: int,
    *tensors: tf.Tensor,
) -> Any:
    """Else draws take eight times as long. Others lose less than cutting the result costs."""
    return kernel(*constants, *_padded(tensors[:count], 1, filler), *tensors[count:])


def _padded(arrays: Sequence[tf.Tensor], margin: Any, filler: int) -> list[tf.Tensor]:
    margins = [[0, 0]] * (arrays[0].shape.rank - 1) + [[0, margin]]
    return [tf.pad(array, margins, constant_values=filler) for array in arrays]


def compiled(
    kernel: Callable[..., Any], constants: tuple[Hashable, ...], tensors: Sequence[tf.Tensor]
) -> Any:
    """`kernel(*constants, *tensors)` under XLA, for a caller that sees to the sizes itself."""
    return apart(traced(kernel, constants, specs_of(tensors), True)(tensors))


def fused_if_common(
    kernel: Callable[..., Any],
    constants: tuple[Hashable, ...],
    tensors: Sequence[tf.Tensor],
    otherwise: Callable[..., Any] | None = None,
    below: float = math.inf,
) -> Any:
    """For a kernel that cannot be padded: XLA for a few shapes of each size, else plain ops.

    `otherwise` does the same work, in a way that suits plain ops. Only sizes `below` are compiled.
    """
    run = None if is_op_by_op.get() else _if_common(kernel, constants, specs_of(tensors), below)
    return run(tensors) if run else replayed(otherwise or kernel, constants, tensors)


def fused_if_short(
    kernel: Callable[..., Any], constants: tuple[Hashable, ...], tensors: Sequence[tf.Tensor]
) -> Any:
    """For a function that calls `fused` kernels, while starting those still counts."""
    return fused_if_common(kernel, constants, tensors, below=_SHORT)


def fused_to_shape(
    kernel: Callable[..., Any],
    constants: tuple[Hashable, ...],
    shape: Any,
    tensors: Sequence[tf.Tensor],
) -> Any:
    """`fused_if_short` where the size is a result's. `shape` follows the constants."""
    if not tf.executing_eagerly():
        return kernel(*constants, shape, *tensors)
    shape = tuple(whole_number("Each size in shape", size) for size in np.ravel(shape).tolist())
    is_common = _earns_compiling((kernel, constants), math.prod(shape), shape, _SHORT)
    return (compiled if is_common else replayed)(kernel, (*constants, shape), tensors)


@functools.lru_cache(maxsize=1024)
def _if_common(
    kernel: Callable[..., Any], constants: tuple[Hashable, ...], specs: Specs, below: float
) -> Trace | None:
    """The kernel under XLA, if these shapes are among the few of their size that earn compiling."""
    sizes = [tf.TensorShape(shape).num_elements() for shape, _ in specs]
    if None in sizes or not _earns_compiling((kernel, constants), sum(sizes), specs, below):
        return None
    return traced(kernel, constants, specs, True)


def _ceiling(size: int) -> int:
    return max(_SMALLEST, 1 << (size - 1).bit_length())


def _margin_in_graph(size: tf.Tensor) -> tf.Tensor:
    if is_under_xla():  # It compiles for each size anyway, so that need only be even, and not 0.
        return tf.maximum(size % 2, _SMALLEST - size)
    return rounded_up(size, _SMALLEST, LONG) - size


def _earns_compiling(kernel: Hashable, size: int, shape: Hashable, below: float = math.inf) -> bool:
    if not _SMALLEST < size < below:
        return False
    known = _exact[kernel, _ceiling(size)]
    if len(known) < _EXACT_SIZES:
        known.add(shape)
    return shape in known
