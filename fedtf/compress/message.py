"""Compressed tensors. They are nests themselves, so they pass through `tf.function`."""

import math
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from fedtf.errors import FedtfError, unknown
from fedtf.ops.calls import with_specs
from fedtf.ops.nests import Group, check_alike, is_nest, leaves
from fedtf.ops.shapes import dimensions
from fedtf.ops.tensors import as_tensor


@with_specs
@dataclass(frozen=True)
class Message:
    """One compressed tensor. The entries of `payload` are also attributes, as `.values` is."""

    payload: dict[str, tf.Tensor]
    # The receiver knows its model's shapes and types, so these are not counted as sent.
    shape: tuple[Any, ...]
    dtype: tf.DType
    # It restores the payload, which one with other options would misread.
    compressor: Any = None

    @property
    def nbytes(self) -> Any:
        """The payload's size: an int, or a tensor in a graph that does not know the shapes."""
        return sum(math.prod(dimensions(part)) * part.dtype.size for part in self.payload.values())

    def replace(self, **parts: Any) -> Message:
        """The same message with other entries, such as the sum of many devices' `values`."""
        payload = dict(self.payload)
        for name, given in parts.items():
            if name not in payload:
                raise unknown("entry of this message:", name, payload)
            part, old = as_tensor(given), payload[name]
            if part.dtype.is_floating != old.dtype.is_floating:
                raise FedtfError(f"{name} is {old.dtype.name}, not {part.dtype.name}. Decode it.")
            payload[name] = tf.cast(part, old.dtype)
        return Message(payload, self.shape, self.dtype, self.compressor)

    def __getattr__(self, name: str) -> tf.Tensor:
        if name not in self.__dict__.get("payload", ()):
            raise AttributeError(name)
        return self.payload[name]

    def __tf_flatten__(self) -> tuple[Any, tuple[Any, ...]]:
        static = tuple(size if isinstance(size, int) else None for size in self.shape)
        dynamic = tuple(size for size in self.shape if not isinstance(size, int))
        return (static, self.dtype, self.compressor), (self.payload, dynamic)

    @classmethod
    def __tf_unflatten__(cls, metadata: Any, components: tuple[Any, ...]) -> Message:
        (static, *rest), dynamic = metadata, iter(components[1])
        return cls(components[0], tuple(next(dynamic) if n is None else n for n in static), *rest)


@with_specs
@dataclass(frozen=True)
class Bundle:
    """The messages of a nest's tensors, in `tf.nest.flatten`'s order.

    An entry that all of them have, such as `.values`, is an attribute in the nest's structure.
    """

    messages: tuple[Message | None, ...]
    structure: Any

    @property
    def nbytes(self) -> Any:
        return sum(message.nbytes for message in self.messages if message is not None)

    def replace(self, **nests: Any) -> Bundle:
        """`Message.replace`, with a nest for each entry."""
        messages = self.messages
        for name, nest in nests.items():
            if is_nest(nest):
                check_alike(self.structure, nest)
            pairs = zip(messages, leaves(nest), strict=True)
            messages = tuple(message and message.replace(**{name: part}) for message, part in pairs)
        return Bundle(messages, self.structure)

    def __getattr__(self, name: str) -> Any:
        messages = self.__dict__.get("messages", ())
        if not any(messages) or not all(name in message.payload for message in messages if message):
            raise AttributeError(name)
        parts = [message and message.payload[name] for message in messages]
        return tf.nest.pack_sequence_as(self.structure, parts)

    def __tf_flatten__(self) -> tuple[Any, tuple[Any, ...]]:
        return (self.structure,), self.messages

    @classmethod
    def __tf_unflatten__(cls, metadata: Any, components: tuple[Any, ...]) -> Bundle:
        return cls(tuple(components), *metadata)


def check_fits(part: tf.Tensor, shape: list[Any]) -> None:
    """Sizes that are None or tensors may be any."""
    if not part.shape.is_compatible_with([size if type(size) is int else None for size in shape]):
        raise FedtfError(
            "This payload does not fit its message's shape. Is it a batch of messages? Restore "
            "each by itself, or compress with stacked=True."
        )


def wrapped(compressor: Any, x: Any, groups: list[Group], payloads: list[Any]) -> Message | Bundle:
    """What is sent for a tensor or nest, given its leaves and their payloads."""
    messages = [
        Message(payload, tuple(dimensions(group[0])), group[0].dtype, compressor) if group else None
        for group, payload in zip(groups, payloads)
    ]
    if messages and messages[0] and not is_nest(x):
        return messages[0]
    return Bundle(tuple(messages), tf.nest.map_structure(lambda _: 0, x))
