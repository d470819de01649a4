"""What all compressors share: nests, devices, seeds and types."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import tensorflow as tf

from fedtf.compress.message import Bundle, Message
from fedtf.errors import FedtfError
from fedtf.ops.fused import dimensions
from fedtf.ops.randomness import Seed, as_key
from fedtf.ops.tensors import is_plain, leaves

Payload = dict[str, tf.Tensor]


@dataclass(frozen=True)
class Compressor:
    """A subclass defines `pack` and `unpack`, for one tensor whose first axis is the devices.

    With `stacked=True` the user's tensors have that axis too, so that a simulation compresses all
    its devices in one call.
    """

    stacked: bool = field(default=False, kw_only=True)

    is_random: ClassVar[bool] = False

    def pack(self, x: tf.Tensor, key: tf.Tensor | None) -> Payload:
        """The tensors to send. The first axis of each is the devices."""
        raise NotImplementedError

    def unpack(self, payload: Payload, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
        """The values of a tensor of `shape`, in order, in any shape."""
        raise NotImplementedError

    def compress(self, x: Any, seed: Seed | None = None) -> Message | Bundle:
        if self.is_random and seed is None:
            raise FedtfError(f"{type(self).__name__} is random, so it needs seed=.")
        messages = [
            None if leaf is None else self._message(leaf, seed, index)
            for index, leaf in enumerate(leaves(x))
        ]
        if messages and messages[0] and (is_plain(x) or not tf.nest.is_nested(x)):
            return messages[0]
        return Bundle(tuple(messages), tf.nest.map_structure(lambda _: 0, x))

    def decompress(self, message: Message | Bundle) -> Any:
        if isinstance(message, Bundle):
            restored = [part and self.decompress(part) for part in message.messages]
            return tf.nest.pack_sequence_as(message.structure, restored)
        payload, shape = message.payload, list(message.shape)
        if not self.stacked:
            payload, shape = {name: part[None] for name, part in payload.items()}, [1, *shape]
        return tf.reshape(self.unpack(payload, shape, message.dtype), message.shape)

    def __call__(self, x: Any, seed: Seed | None = None) -> Any:
        """What the receiver would get."""
        return self.decompress(self.compress(x, seed))

    def _message(self, x: tf.Tensor, seed: Seed | None, index: int) -> Message:
        if not x.dtype.is_floating:
            raise FedtfError(f"Compressors take floats, not {x.dtype.name}.")
        if x.shape.rank is None or x.shape.rank < self.stacked:
            raise FedtfError(f"{self} cannot take a tensor of the shape {x.shape}.")
        key = as_key(seed, index) if self.is_random else None
        if self.stacked:
            payload = self.pack(x, key)
        else:
            payload = {name: tf.squeeze(part, 0) for name, part in self.pack(x[None], key).items()}
        return Message(payload, tuple(dimensions(x)), x.dtype)
