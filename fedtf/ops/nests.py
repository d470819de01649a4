"""Takes users' nests apart, and runs a function on all their tensors in one eager call."""

from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any

import tensorflow as tf

from fedtf.ops.calls import replayed
from fedtf.ops.randomness import in_stream
from fedtf.ops.tensors import as_tensor, is_plain

# The tensors at one place of several nests. None, as for a variable with no gradient, stays None.
Group = tuple[tf.Tensor, ...] | None


def is_nest(value: Any) -> bool:
    return not isinstance(value, tf.Tensor) and tf.nest.is_nested(value) and not is_plain(value)


def leaves(nest: Any) -> list[Any]:
    flat = tf.nest.flatten(nest) if is_nest(nest) else [nest]
    return [None if leaf is None else as_tensor(leaf) for leaf in flat]


def packed_like(nest: Any, flat: list[Any]) -> Any:
    return tf.nest.pack_sequence_as(nest, flat) if is_nest(nest) else flat[0]


def grouped(*nests: Any) -> list[Group]:
    """For nests of one structure."""
    if all(isinstance(nest, tf.Tensor) for nest in nests):
        return [nests]
    for other in () if any(map(is_plain, nests)) else nests[1:]:
        tf.nest.assert_same_structure(nests[0], other, check_types=False)
    return [None if group[0] is None else group for group in zip(*map(leaves, nests), strict=True)]


def map_leaves(function: Callable[..., Any], *nests: Any) -> Any:
    return packed_like(nests[0], [group and function(*group) for group in grouped(*nests)])


def replayed_for_each(
    function: Callable[..., Any],
    constants: list[tuple[Hashable, ...]],
    groups: list[Group],
    key: tf.Tensor | None = None,
) -> list[Any]:
    """`function(*constants[n], *groups[n])` for each n. Given a key, its nth stream comes last."""
    tensors = [tensor for group in groups for tensor in group or ()]
    if not tensors:
        return [None] * len(groups)
    calls = tuple((given, len(group or ())) for given, group in zip(constants, groups))
    results = iter(replayed(_for_each, (function, calls), tensors + [key] * (key is not None)))
    return [group and next(results) for group in groups]


def _for_each(
    function: Callable[..., Any], calls: tuple[tuple[Any, int], ...], *tensors: tf.Tensor
) -> tuple[Any, ...]:
    given, keys = iter(tensors), tensors[sum(size for _, size in calls) :]
    return tuple(
        function(*constants, *islice(given, size), *(in_stream(key, place) for key in keys))
        for place, (constants, size) in enumerate(calls)
        if size
    )
