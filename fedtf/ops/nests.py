"""Takes users' nests apart, and runs a function on all their tensors in one eager call."""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import tensorflow as tf

from fedtf.ops.calls import replayed
from fedtf.ops.folds import is_long
from fedtf.ops.fused import fused_if_short
from fedtf.ops.randomness import key_for
from fedtf.ops.tensors import as_tensor, checked, is_plain

# The tensors at one place of several nests. None, as for a variable with no gradient, stays None.
Group = tuple[tf.Tensor, ...] | None
# A function, whether it also tells if its result is valid, and whether XLA can run all of it.
_Job = tuple[Callable[..., Any], bool, bool]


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


def for_each(
    function: Callable[..., Any],
    constants: list[tuple[Hashable, ...]],
    groups: list[Group],
    seed: tf.Tensor | None = None,
    *,
    fusable: bool = False,
    refusal: str | None = None,
) -> list[Any]:
    """`function(*constants[n], *groups[n])` for each n. Given a seed, its nth key comes last.

    If it is `fusable`, all short groups share one XLA computation, since starting one takes longer
    than their work. Given a `refusal`, it also returns whether its result is valid.
    """
    found, *valid = _run((function, refusal is not None, fusable), constants, groups, seed)
    return found if refusal is None or not valid else checked(found, valid[0], refusal)


def _run(job: _Job, constants: Sequence[Any], groups: list[Group], seed: tf.Tensor | None) -> Any:
    """The results, and after them whether all are valid, if that is asked."""
    tensors = [tensor for group in groups if group for tensor in group]
    if not tensors:
        return (groups,)
    calls = tuple([(given, len(group or ())) for given, group in zip(constants, groups)])
    run = fused_if_short if job[2] else replayed
    return run(_in_turn, (job, calls), tensors if seed is None else [*tensors, seed])


def _in_turn(job: _Job, calls: tuple[tuple[Any, int], ...], *tensors: tf.Tensor) -> Any:
    (function, is_checked, fusable), given = job, iter(tensors)
    groups = [tuple(islice(given, size)) or None for _, size in calls]
    constants, seed = [call[0] for call in calls], next(given, None)
    is_mixed = fusable and any(map(is_long, tensors))
    short = [g if is_mixed and g and not any(map(is_long, g)) else None for g in groups]
    shared, *valid = _run(job, constants, short, seed)
    results = list(shared)
    for place, group in enumerate(groups):
        if group and not short[place]:
            key = () if seed is None else (key_for(seed, place),)
            results[place] = function(*constants[place], *group, *key)
            if is_checked:
                results[place], holds = results[place]
                valid.append(holds)
    return (results, reduce(tf.logical_and, valid)) if valid else (results,)
