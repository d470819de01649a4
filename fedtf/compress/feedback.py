"""Error feedback: what a compressor leaves out is sent later."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from fedtf.compress.base import Compressor
from fedtf.compress.message import Bundle, Message
from fedtf.ops.randomness import Seed
from fedtf.ops.tensors import map_leaves, widened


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
        return map_leaves(lambda _, leaf: tf.zeros_like(widened(leaf)), x)

    def update(self, x: Any, state: Any, seed: Seed | None = None) -> tuple[Any, Any]:
        """What the receiver gets, and the new state."""
        return self._step(x, state, seed)[1:]

    def compress(
        self, x: Any, state: Any, seed: Seed | None = None
    ) -> tuple[Message | Bundle, Any]:
        """Like `update`, but gives the packed message."""
        return self._step(x, state, seed)[::2]

    def _step(self, x: Any, state: Any, seed: Seed | None) -> tuple[Message | Bundle, Any, Any]:
        owed = map_leaves(lambda _, leaf, residual: widened(leaf) + residual, x, state)
        offered = map_leaves(lambda _, leaf, total: tf.cast(total, leaf.dtype), x, owed)
        message = self.compressor.compress(offered, seed)
        sent = self.compressor.decompress(message)
        return message, sent, map_leaves(lambda _, total, got: total - widened(got), owed, sent)
