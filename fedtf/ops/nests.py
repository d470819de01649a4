"""Takes users' nests apart, and runs a function on all their tensors in one eager call."""

import reprlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import islice
from typing import Any, NamedTuple

import tensorflow as tf

from fedtf.errors import FedtfError
from fedtf.ops.calls import replayed, specs_of
from fedtf.ops.folds import is_long
from fedtf.ops.fused import fused_if_short
from fedtf.ops.randomness import key_for, keys_for
from fedtf.ops.tensors import as_tensor, checked, is_plain

# The tensors at one place of several nests. None, as for a variable with no gradient, stays None.
Group = tuple[tf.Tensor, ...] | None
# Groups by their places in the nest.
Placed = dict[int, tuple[tf.Tensor, ...]]
# XLA takes up to 0.1 s to compile each tensor's part of a computation.
_MOST_FUSED = 16


class _Job(NamedTuple):
    function: Callable[..., Any]
    is_checked: bool
    is_fusable: bool
    is_joinable: bool
    for_stacks: tuple[Hashable, ...] | None


def is_nest(value: Any) -> bool:
    return not isinstance(value, tf.Tensor) and tf.nest.is_nested(value) and not is_plain(value)


def leaves(nest: Any) -> list[Any]:
    flat = tf.nest.flatten(nest) if is_nest(nest) else [nest]
    return [None if leaf is None else as_tensor(leaf) for leaf in flat]


def packed_like(nest: Any, flat: list[Any]) -> Any:
    return tf.nest.pack_sequence_as(nest, flat) if is_nest(nest) else flat[0]


def side_by_side(*nests: Any) -> Iterator[tuple[Any, ...]]:
    """The leaves at each place of nests of one structure."""
    for other in () if any(map(is_plain, nests)) else nests[1:]:
        check_alike(nests[0], other)
    return zip(*map(leaves, nests), strict=True)


def check_alike(one: Any, other: Any) -> None:
    """Lists may pass for tuples. TensorFlow's check that allows it would ignore dicts' keys."""
    if (own := _outline(one)) != (others := _outline(other)):
        shown = (reprlib.repr(outline).replace("Ellipsis", "…") for outline in (own, others))
        raise FedtfError("These nests must have one structure: {} and {}.".format(*shown))


def _outline(nest: Any) -> Any:
    if isinstance(nest, tf.Tensor) or not tf.nest.is_nested(nest):
        return ...
    if isinstance(nest, Mapping):
        return {key: _outline(part) for key, part in nest.items()}
    return list(map(_outline, nest if isinstance(nest, Sequence) else tf.nest.flatten(nest)))


def grouped(*nests: Any) -> list[Group]:
    if all(isinstance(nest, tf.Tensor) for nest in nests):
        return [nests]
    groups = list(side_by_side(*nests))
    if len(nests) > 1 and any(len({leaf is None for leaf in group}) > 1 for group in groups):
        raise FedtfError("One nest has None where another has a tensor. Give zeros there.")
    return [None if group[0] is None else group for group in groups]


def tensors_of(groups: list[Group]) -> list[tf.Tensor]:
    return [tensor for group in groups if group for tensor in group]


def regrouped(tensors: Iterator[tf.Tensor], sizes: Sequence[int]) -> list[Group]:
    """Undoes `tensors_of`, and leaves in the iterator what follows the groups."""
    return [tuple(islice(tensors, size)) or None for size in sizes]


def for_each(
    function: Callable[..., Any],
    constants: list[tuple[Hashable, ...]],
    groups: list[Group],
    seed: tf.Tensor | None = None,
    *,
    fusable: bool = False,
    elementwise: bool = False,
    for_stacks: tuple[Hashable, ...] | None = None,
    refusal: str | None = None,
) -> list[Any]:
    """`function(*constants[n], *groups[n])` for each n. Given a seed, its nth key comes last.

    Starting a kernel takes longer than the work on a short group. So a few short groups share one
    XLA computation if the function is `fusable`. Many are laid end to end if it is `elementwise`
    and draws nothing, or stacked by shape if with the constants `for_stacks` it takes a stack and
    a key for each layer. Given a `refusal`, it also returns whether its result is valid.
    """
    joins = elementwise and seed is None and len(groups) > _MOST_FUSED
    job = _Job(function, refusal is not None, fusable and not joins, joins, for_stacks)
    found, *valid = _run(job, constants, groups, seed)
    return found if refusal is None or not valid else checked(found, valid[0], refusal)


def _run(job: _Job, constants: Sequence[Any], groups: list[Group], seed: tf.Tensor | None) -> Any:
    """The results, and after them whether all are valid, if that is asked."""
    tensors = tensors_of(groups)
    if not tensors:
        return (groups,)
    calls = tuple([(given, len(group or ())) for given, group in zip(constants, groups)])
    run = fused_if_short if job.is_fusable and sum(map(bool, groups)) <= _MOST_FUSED else replayed
    return run(_in_turn, (job, calls), tensors if seed is None else [*tensors, seed])


def _in_turn(job: _Job, calls: tuple[tuple[Any, int], ...], *tensors: tf.Tensor) -> Any:
    given = iter(tensors)
    groups = regrouped(given, [size for _, size in calls])
    constants, seed = [call[0] for call in calls], next(given, None)
    valid: list[tf.Tensor] = []

    def call(place: int, *operands: tf.Tensor) -> Any:
        result = job.function(*constants[place], *operands)
        if job.is_checked:
            result, holds = result
            valid.append(holds)
        return result

    short = {at: g for at, g in enumerate(groups) if g and not any(map(is_long, g))}
    done: dict[int, Any] = {}
    if job.is_joinable:
        done = _end_to_end(call, short)
    elif job.for_stacks and len(short) > _MOST_FUSED:
        done = _in_stacks(partial(job.function, *job.for_stacks), short, seed)
    elif job.is_fusable and any(map(is_long, tensors)):
        shared, *checks = _run(job, constants, list(map(short.get, range(len(groups)))), seed)
        done = {place: shared[place] for place in short}
        valid += checks
    for place, group in enumerate(groups):
        if group and place not in done:
            done[place] = call(place, *group, *([] if seed is None else [key_for(seed, place)]))
    results = list(map(done.get, range(len(groups))))
    return (results, reduce(tf.logical_and, valid)) if valid else (results,)


def _end_to_end(call: Callable[..., tf.Tensor], groups: Placed) -> dict[int, Any]:
    """The results for the groups whose tensors have one shape, from one call for each type."""
    even = {at: g for at, g in groups.items() if all(t.shape == g[0].shape for t in g)}
    results: dict[int, Any] = {}
    for members in _alike(even, lambda group: tuple(tensor.dtype for tensor in group)):
        shapes = [group[0].shape for group in members.values()]
        joined = (
            tf.concat([tf.reshape(tensor, [-1]) for tensor in operand], 0)
            for operand in zip(*members.values())
        )
        parts = tf.split(call(min(members), *joined), [shape.num_elements() for shape in shapes])
        results.update(zip(members, map(tf.reshape, parts, shapes)))
    return results


def _in_stacks(call: Callable[..., Any], groups: Placed, seed: tf.Tensor | None) -> dict[int, Any]:
    """The results for the groups whose shapes recur, from one call for each."""
    results: dict[int, Any] = {}
    for members in _alike(groups, specs_of):
        keys = [] if seed is None else [keys_for(seed, list(members))]
        stacked = call(*map(tf.stack, zip(*members.values())), *keys)
        layers = zip(*(tf.unstack(part, len(members)) for part in tf.nest.flatten(stacked)))
        results.update(zip(members, (tf.nest.pack_sequence_as(stacked, own) for own in layers)))
    return results


def _alike(groups: Placed, kind: Callable[[Any], Hashable]) -> list[Placed]:
    """The groups of each kind that has several."""
    kinds: dict[Hashable, Placed] = defaultdict(dict)
    for place, group in groups.items():
        kinds[kind(group)][place] = group
    return [members for members in kinds.values() if len(members) > 1]
