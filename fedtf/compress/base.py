"""What all compressors share: nests, devices, seeds and types."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import tensorflow as tf

from fedtf.compress.message import Bundle, Message
from fedtf.errors import FedtfError
from fedtf.ops.calls import replayed
from fedtf.ops.fused import fused_if_common
from fedtf.ops.randomness import Seed, as_key, in_stream
from fedtf.ops.shapes import dimensions
from fedtf.ops.tensors import as_tensor, is_nest, leaves, packed_like

Payload = dict[str, tf.Tensor]


@dataclass(frozen=True)
class Compressor:
    """A subclass defines `pack` and `unpack`, for one tensor whose first axis is the devices.

    With `stacked=True` the user's tensors have that axis too, so that a simulation compresses all
    its devices in one call.
    """

    stacked: bool = field(default=False, kw_only=True)

    is_random: ClassVar[bool] = False
    # Whether XLA can run packing and unpacking as one, without making the message.
    is_elementwise: ClassVar[bool] = False

    def pack(self, x: tf.Tensor, key: tf.Tensor | None) -> Payload:
        """The tensors to send. The first axis of each is the devices."""
        raise NotImplementedError

    def unpack(self, payload: Payload, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
        """The values of a tensor of `shape`, in order, in any shape."""
        raise NotImplementedError

    def compress(self, x: Any, seed: Seed | None = None) -> Message | Bundle:
        flat = leaves(x)
        messages = [
            payload and Message(payload, tuple(dimensions(leaf)), leaf.dtype)
            for leaf, payload in zip(flat, self._each(Compressor._payload, flat, seed))
        ]
        if messages and messages[0] and not is_nest(x):
            return messages[0]
        return Bundle(tuple(messages), tf.nest.map_structure(lambda _: 0, x))

    def decompress(self, message: Message | Bundle) -> Any:
        if isinstance(message, Bundle):
            restored = [part and self.decompress(part) for part in message.messages]
            return tf.nest.pack_sequence_as(message.structure, restored)
        constants = (self, tuple(message.payload), message.shape, message.dtype)
        parts = [as_tensor(part) for part in message.payload.values()]
        if any(isinstance(size, tf.Tensor) for size in message.shape):  # No key for a graph.
            return Compressor._restored(*constants, *parts)
        return replayed(Compressor._restored, constants, parts)

    def __call__(self, x: Any, seed: Seed | None = None) -> Any:
        """What the receiver would get."""
        return packed_like(x, self._each(Compressor._round_trip, leaves(x), seed))

    def _each(self, step: Callable[..., Any], flat: list[Any], seed: Seed | None) -> list[Any]:
        """`step` for every tensor. Eagerly, all of a model's become one call."""
        places = tuple(place for place, leaf in enumerate(flat) if leaf is not None)
        tensors = [flat[place] for place in places]
        for x in tensors:
            if not x.dtype.is_floating:
                raise FedtfError(f"Compressors take floats, not {x.dtype.name}.")
            if x.shape.rank is None or x.shape.rank < self.stacked:
                raise FedtfError(f"{self} cannot take a tensor of the shape {x.shape}.")
        if self.is_random and seed is None:
            raise FedtfError(f"{type(self).__name__} is random, so it needs seed=.")
        tensors += [as_key(seed)] if self.is_random else []
        results = iter(places and replayed(Compressor._steps, (self, step, places), tensors))
        return [None if leaf is None else next(results) for leaf in flat]

    def _steps(self, step: Callable[..., Any], places: tuple[int, ...], *tensors: tf.Tensor) -> Any:
        if not self.is_random:
            return tuple(step(self, x) for x in tensors)
        return tuple(step(self, x, in_stream(tensors[-1], n)) for n, x in zip(places, tensors))

    def _payload(self, x: tf.Tensor, key: tf.Tensor | None = None) -> Payload:
        if self.stacked:
            return self.pack(x, key)
        payload = self.pack(_one_device(x), key)
        return {name: tf.reshape(part, dimensions(part)[1:]) for name, part in payload.items()}

    def _restored(
        self, names: tuple[str, ...], shape: tuple[Any, ...], dtype: tf.DType, *parts: tf.Tensor
    ) -> tf.Tensor:
        stacked = parts if self.stacked else list(map(_one_device, parts))
        whole = [*shape] if self.stacked else [1, *shape]
        return tf.reshape(self.unpack(dict(zip(names, stacked)), whole, dtype), shape)

    def _round_trip(self, *inputs: tf.Tensor) -> tf.Tensor:
        # Saving a call matters only for a small tensor. A large one is quicker in two passes.
        if self.is_elementwise and (inputs[0].shape.num_elements() or 0) <= 2**16:
            return fused_if_common(Compressor._received, (self,), inputs)
        return self._received(*inputs)

    def _received(self, x: tf.Tensor, key: tf.Tensor | None = None) -> tf.Tensor:
        payload = self._payload(x, key)
        return self._restored(tuple(payload), tuple(dimensions(x)), x.dtype, *payload.values())


def _one_device(x: tf.Tensor) -> tf.Tensor:
    """A reshape, since the graph optimiser merges those, and not `expand_dims`."""
    return tf.reshape(x, [1, *dimensions(x)])
