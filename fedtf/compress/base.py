"""What all compressors share: nests, devices, seeds and types."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import tensorflow as tf

from fedtf.compress.message import Bundle, Message, wrapped
from fedtf.compress.schedules import Layouts, Setting, for_any_value
from fedtf.errors import FedtfError
from fedtf.ops.calls import is_op_by_op
from fedtf.ops.nests import Group, for_each, grouped, packed_like
from fedtf.ops.randomness import Seed, as_pair
from fedtf.ops.shapes import as_one_device, dimensions, of_one_device
from fedtf.ops.tensors import as_tensor
from fedtf.ops.variants import has_earned

Payload = dict[str, tf.Tensor]
# A graph for any value of an option loses so much less than plain ops that compiling can wait.
_PATIENCE = 32


@dataclass(frozen=True)
class Compressor:
    """A subclass defines `pack` and `unpack`, for one tensor whose first axis is the devices.

    With `stacked=True` the user's tensors have that axis too, so that a simulation compresses all
    its devices in one call.
    """

    stacked: bool = field(default=False, kw_only=True)

    is_random: ClassVar[bool] = False
    # Whether all of `pack` and `unpack` is quick under XLA, so that short tensors can share a call.
    is_fusable: ClassVar[bool] = False
    # Whether a nest's tensors of one shape may be given as devices, each with a key of its own.
    is_stackable: ClassVar[bool] = False

    def pack(self, x: tf.Tensor, key: tf.Tensor | None) -> Payload:
        """The tensors to send. The first axis of each is the devices."""
        raise NotImplementedError

    def unpack(self, payload: Payload, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
        """The values of a tensor of `shape`, in order, in any shape."""
        raise NotImplementedError

    def received(self, x: tf.Tensor, key: tf.Tensor | None) -> tf.Tensor:
        """What `unpack` gives for what `pack` gives. A subclass may skip the message."""
        return self.unpack(self.pack(x, key), dimensions(x), x.dtype)

    def compress(self, x: Any, seed: Seed | None = None) -> Message | Bundle:
        groups = grouped(x)
        return wrapped(self, x, groups, self._each(Compressor._payload, groups, seed))

    def decompress(self, message: Message | Bundle) -> Any:
        """Restores a message by the options that it was made with."""
        if not isinstance(message, Message | Bundle):
            raise FedtfError(
                f"decompress takes what compress gave, not a {type(message).__name__}."
            )
        parts = message.messages if isinstance(message, Bundle) else (message,)
        sender, *others = {part.compressor or self for part in parts if part} or [self]
        if others:
            restored = [part and self.decompress(part) for part in parts]
        else:
            layouts = [_layout(part) if part else () for part in parts]
            groups = [tuple(map(as_tensor, p.payload.values())) if p else None for p in parts]
            shapes = [layout[1] for layout in layouts if layout] or [()]
            fusable = sender.is_fusable and all(type(n) is int for shape in shapes for n in shape)
            restored = sender._routed(
                Compressor._restored, layouts, groups, None, fusable, shapes[0]
            )
        if isinstance(message, Bundle):
            return tf.nest.pack_sequence_as(message.structure, restored)
        return restored[0]

    def __call__(self, x: Any, seed: Seed | None = None) -> Any:
        """What the receiver would get."""
        return packed_like(x, self._each(Compressor._round_trip, grouped(x), seed))

    def _each(self, step: Callable[..., Any], groups: list[Group], seed: Seed | None) -> list[Any]:
        """`step` for each group, whose first tensor is the one to compress."""
        for x, *_ in filter(None, groups):
            if not x.dtype.is_floating:
                raise FedtfError(f"Compressors take floats, not {x.dtype.name}.")
            if x.shape.rank is None or x.shape.rank < self.stacked:
                raise FedtfError(f"{self} cannot take a tensor of the shape {x.shape}.")
        if self.is_random and seed is None:
            raise FedtfError(f"{type(self).__name__} is random, so it needs seed=.")
        pair = as_pair(seed) if self.is_random else None
        return self._routed(step, [()] * len(groups), groups, pair, self._is_worth_fusing(groups))

    def _routed(
        self,
        step: Callable[..., Any],
        layouts: Layouts,
        groups: list[Group],
        pair: tf.Tensor | None,
        fusable: bool,
        shape: tuple[Any, ...] = (),
    ) -> list[Any]:
        """`_applied`, with no new graph or kernel for options that may never come again."""
        operation, setting = (type(self), step), self._setting
        like = groups, self.stacked, shape
        is_earned = has_earned(operation, self, *like, _PATIENCE if setting else 1)
        if setting and not is_earned and has_earned((operation, Setting), setting.stand_in, *like):
            return for_any_value(setting, step, layouts, groups, pair)
        with is_op_by_op.set(not is_earned):
            return self._applied(step, layouts, groups, pair, fusable)

    def _applied(
        self,
        step: Callable[..., Any],
        layouts: Layouts,
        groups: list[Group],
        pair: tf.Tensor | None,
        fusable: bool,
    ) -> list[Any]:
        """`step(self, *layout, *group)` for each group."""
        stacks = self.is_stackable and len(groups) > 1 and not (self.stacked or any(layouts))
        for_stacks = (self._with(stacked=True),) if stacks else None
        constants = [(self, *layout) for layout in layouts]
        return for_each(step, constants, groups, pair, fusable=fusable, for_stacks=for_stacks)

    def _is_worth_fusing(self, groups: list[Group]) -> bool:
        return self.is_fusable

    @property
    def _setting(self) -> Setting | None:
        return None

    def _with(self, **options: Any) -> Compressor:
        """Unlike `dataclasses.replace`, it makes no checks, so an option may be a tensor."""
        twin = copy.copy(self)
        vars(twin).update(options)
        return twin

    def _payload(self, x: tf.Tensor, key: tf.Tensor | None = None) -> Payload:
        if self.stacked:
            return self.pack(x, key)
        payload = self.pack(as_one_device(x), key)
        return {name: of_one_device(part) for name, part in payload.items()}

    def _restored(
        self, names: tuple[str, ...], shape: tuple[Any, ...], dtype: tf.DType, *parts: tf.Tensor
    ) -> tf.Tensor:
        stacked = parts if self.stacked else list(map(as_one_device, parts))
        whole = [*shape] if self.stacked else [1, *shape]
        return tf.reshape(self.unpack(dict(zip(names, stacked)), whole, dtype), shape)

    def _round_trip(self, x: tf.Tensor, key: tf.Tensor | None = None) -> tf.Tensor:
        return tf.reshape(
            self.received(x if self.stacked else as_one_device(x), key), dimensions(x)
        )


def _layout(message: Message) -> tuple[Any, ...]:
    """The payload's names, the shape and the type. Eagerly they are a key for a graph."""
    shape = tuple(map(int, message.shape)) if tf.executing_eagerly() else message.shape
    return tuple(message.payload), shape, message.dtype
