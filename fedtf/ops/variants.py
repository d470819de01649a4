"""Which options of eager calls to compile for, when they keep changing, as a k for each round does.

Compiling takes a thousand times as long as a call, and its memory is never freed.
"""

import functools
from collections.abc import Hashable
from statistics import fmean
from typing import Any

import tensorflow as tf

from fedtf.ops.calls import calls_of, specs_of
from fedtf.ops.nests import Group

_COMPILED_AT_ONCE = 3  # variants of each operation on the same tensors
# Plain ops get through this many values in about the time that compiling for one tensor takes.
_VALUES_IN_A_COMPILATION = 2**24
_VALUES_IN_A_CALL = 2**19  # Starting their ops takes as long as so many values do.


def has_earned(
    operation: object,
    options: Hashable,
    groups: list[Group],
    stacked: bool = False,
    shape: tuple[Any, ...] = (),
    patience: int = 1,
) -> bool:
    """Counts a call. The first tensor's shape, unless one is given, stands for them all.

    The number of `stacked` devices counts as an option.
    """
    first = next(filter(None, groups), None)
    if first is None or not tf.executing_eagerly():
        return True
    shape = shape or specs_of(first[:1])[0][0] or ()
    kind, variant = (operation, len(groups), shape[stacked:]), (options, shape[:stacked])
    earned = _earned(kind)
    if variant in earned:
        return True
    # Calls are counted, not timed, so that a program takes the same route in every run.
    usual_size = fmean(group[0].shape.num_elements() for group in groups if group)
    spent = next(calls_of(kind, variant)) * (usual_size + _VALUES_IN_A_CALL)
    if len(earned) < _COMPILED_AT_ONCE or spent >= patience * _VALUES_IN_A_COMPILATION:
        earned.add(variant)
    return variant in earned


@functools.lru_cache(maxsize=1024)
def _earned(kind: Hashable) -> set[Hashable]:
    return set()
