"""One graph for every k, fraction or number of levels, for eager calls in which that changes."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedtf.ops.calls import specs_of, traced
from fedtf.ops.nests import Group, regrouped, tensors_of

# For each tensor of a message, its `_layout`. For a tensor to compress, nothing.
type Layouts = list[tuple[Hashable, ...]]


class Setting(NamedTuple):
    """An option that a compressor can also take as a tensor."""

    stand_in: Any  # The same compressor for all values that can share a graph.
    name: str
    value: np.generic


def for_any_value(
    setting: Setting,
    step: Callable[..., Any],
    layouts: Layouts,
    groups: list[Group],
    seed: tf.Tensor | None,
) -> list[Any]:
    """`Compressor._applied`, as a graph to which the value is passed."""
    tensors = tensors_of(groups)
    specs = specs_of(tensors)
    if any(layouts):  # A payload's sizes follow the value.
        specs = tuple(((None,) * len(shape or ()), dtype) for shape, dtype in specs)
    others = [tf.constant(setting.value), *([] if seed is None else [seed])]
    sizes = tuple(len(group or ()) for group in groups)
    constants = setting.stand_in, setting.name, step, tuple(layouts), sizes
    return traced(_with_value, constants, specs + specs_of(others), False)(tensors + others)


def _with_value(
    stand_in: Any,
    name: str,
    step: Callable[..., Any],
    layouts: Layouts,
    sizes: tuple[int, ...],
    *tensors: tf.Tensor,
) -> list[Any]:
    given = iter(tensors)
    groups = regrouped(given, sizes)
    compressor = stand_in._with(**{name: next(given)})
    return compressor._applied(step, layouts, groups, next(given, None), fusable=False)
