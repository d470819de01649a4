"""Compressed tensors. They are nests themselves, so they pass through `tf.function`."""

import math
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from fedtf.ops.shapes import dimensions


@dataclass(frozen=True)
class Message:
    """One compressed tensor. The entries of `payload` are also attributes, as `.values` is."""

    payload: dict[str, tf.Tensor]
    # The receiver knows its model's shapes and types, so these are not counted as sent.
    shape: tuple[Any, ...]
    dtype: tf.DType

    @property
    def nbytes(self) -> Any:
        """The payload's size: an int, or a tensor in a graph that does not know the shapes."""
        return sum(math.prod(dimensions(part)) * part.dtype.size for part in self.payload.values())

    def replace(self, **parts: tf.Tensor) -> "Message":
        """The same message with other entries, such as the sum of many devices' `values`."""
        return Message(self.payload | parts, self.shape, self.dtype)

    def __getattr__(self, name: str) -> tf.Tensor:
        if name not in self.__dict__.get("payload", ()):
            raise AttributeError(name)
        return self.payload[name]

    def __tf_flatten__(self) -> tuple[Any, tuple[Any, ...]]:
        static = tuple(size if isinstance(size, int) else None for size in self.shape)
        dynamic = tuple(size for size in self.shape if not isinstance(size, int))
        return (static, self.dtype), (self.payload, dynamic)

    @classmethod
    def __tf_unflatten__(cls, metadata: Any, components: tuple[Any, ...]) -> "Message":
        (static, dtype), dynamic = metadata, iter(components[1])
        return cls(components[0], tuple(next(dynamic) if n is None else n for n in static), dtype)


@dataclass(frozen=True)
class Bundle:
    """The messages of a nest's tensors, in `tf.nest.flatten`'s order."""

    messages: tuple[Message | None, ...]
    structure: Any

    @property
    def nbytes(self) -> Any:
        return sum(message.nbytes for message in self.messages if message is not None)

    def __tf_flatten__(self) -> tuple[Any, tuple[Any, ...]]:
        return (self.structure,), self.messages

    @classmethod
    def __tf_unflatten__(cls, metadata: Any, components: tuple[Any, ...]) -> "Bundle":
        return cls(tuple(components), *metadata)
