"""Error feedback: what a compressor leaves out is sent later."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from fedtf.compress.base import Compressor, Payload
from fedtf.compress.message import Bundle, Message, wrapped
from fedtf.ops.nests import Group, grouped, packed_like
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

    def init(self, x: Any) -> Any:
        return packed_like(x, [group and tf.zeros_like(widened(*group)) for group in grouped(x)])

    def update(self, x: Any, state: Any, seed: Seed | None = None) -> tuple[Any, Any]:
        """What the receiver gets, and the new state."""
        sent, residuals = self._each(_received, grouped(x, state), seed)
        return packed_like(x, sent), packed_like(x, residuals)

    def compress(
        self, x: Any, state: Any, seed: Seed | None = None
    ) -> tuple[Message | Bundle, Any]:
        """Like `update`, but gives the packed message."""
        groups = grouped(x, state)
        payloads, residuals = self._each(_packed, groups, seed)
        return wrapped(x, groups, payloads), packed_like(x, residuals)

    def _each(self, step: Callable[..., Any], groups: list[Group], seed: Seed | None) -> Any:
        pairs = self.compressor._each(step, groups, seed)
        return ([pair and pair[side] for pair in pairs] for side in (0, 1))


def _step(
    packs: bool, compressor: Compressor, x: tf.Tensor, residual: tf.Tensor, *key: tf.Tensor
) -> tuple[Payload | tf.Tensor, tf.Tensor]:
    """The payload or what is received, and the new residual."""
    owed = widened(x) + residual
    given = tf.cast(owed, x.dtype)
    if packs:
        sent = compressor._payload(given, *key)
        received = compressor._restored(tuple(sent), tuple(dimensions(x)), x.dtype, *sent.values())
    else:
        sent = received = compressor._round_trip(given, *key)
    return sent, owed - widened(received)


_received, _packed = partial(_step, False), partial(_step, True)
