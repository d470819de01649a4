"""Error feedback: what a compressor leaves out is sent later."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from fedtf.compress.base import Compressor, Payload
from fedtf.compress.message import Bundle, Message, wrapped
from fedtf.errors import FedtfError
from fedtf.ops.nests import Group, grouped, leaves, packed_like, side_by_side
from fedtf.ops.randomness import Seed
from fedtf.ops.shapes import dimensions
from fedtf.ops.tensors import widened


@dataclass(frozen=True)
class ErrorFeedback:
    """Compresses x plus the residual of earlier calls (Karimireddy et al., 2019).

    The state is that residual, in the structure of x and in float32 at least.

    >>> from fedtf.compress import TopK
    >>> feedback, x = ErrorFeedback(TopK(k=1)), tf.constant([3.0, 2.0])
    >>> sent, state = feedback.update(x, feedback.init(x))
    >>> feedback.update(x, state)[0].numpy().tolist()
    [0.0, 4.0]
    """

    compressor: Compressor

    def __post_init__(self) -> None:
        if not isinstance(self.compressor, Compressor):
            raise FedtfError(f"ErrorFeedback takes such as TopK(k=10), not {self.compressor!r}.")

    def init(self, x: Any) -> Any:
        return packed_like(x, [group and tf.zeros_like(widened(*group)) for group in grouped(x)])

    def update(self, x: Any, state: Any, seed: Seed | None = None) -> tuple[Any, Any]:
        """What the receiver gets, and the new state."""
        sent, state = self._each(_received, x, state, seed)
        return packed_like(x, sent), state

    def compress(
        self, x: Any, state: Any, seed: Seed | None = None
    ) -> tuple[Message | Bundle, Any]:
        """Like `update`, but gives the packed message."""
        payloads, state = self._each(_packed, x, state, seed)
        return wrapped(self.compressor, x, grouped(x), payloads), state

    def decompress(self, message: Message | Bundle) -> Any:
        return self.compressor.decompress(message)

    def _each(self, step: Callable[..., Any], x: Any, state: Any, seed: Seed | None) -> Any:
        """What is sent for each tensor, and the state. With no gradient, a residual waits."""
        groups = [_paired(*pair) for pair in side_by_side(x, state)]
        pairs = self.compressor._each(step, groups, seed)
        waiting = leaves(state) if None in groups else groups
        residuals = [pair[1] if pair else old for pair, old in zip(pairs, waiting)]
        return [pair and pair[0] for pair in pairs], packed_like(x, residuals)


def _paired(x: tf.Tensor | None, residual: tf.Tensor | None) -> Group:
    """A tensor that had no gradient so far has no residual."""
    if x is None:
        return None
    return x, tf.zeros_like(widened(x)) if residual is None else residual


def _step(
    packs: bool, compressor: Compressor, x: tf.Tensor, residual: tf.Tensor, *key: tf.Tensor
) -> tuple[Payload | tf.Tensor, tf.Tensor]:
    """The payload or what is received, and the new residual."""
    if not residual.shape.is_compatible_with(x.shape):
        raise FedtfError(f"A state of the shape {residual.shape} does not fit {x.shape}. See init.")
    owed = widened(x)
    owed += tf.cast(residual, owed.dtype)
    given = tf.cast(owed, x.dtype)
    if packs:
        sent = compressor._payload(given, *key)
        received = compressor._restored(tuple(sent), tuple(dimensions(x)), x.dtype, *sent.values())
    else:
        sent = received = compressor._round_trip(given, *key)
    return sent, owed - widened(received)


_received, _packed = partial(_step, False), partial(_step, True)
