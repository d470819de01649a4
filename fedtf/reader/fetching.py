"""Reads records from inside a graph, in Python. TensorFlow's ops read only whole, local files."""

import atexit
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError
from fedtf.ops.tensors import checked
from fedtf.reader.cache import untouched
from fedtf.records.excerpts import Excerpts

_QUIET_SECONDS = 0.1
_exiting, _was_asked = threading.Event(), threading.Event()
_busy_threads: set[int] = set()
# TensorFlow forgets a function with its trace, which an iterator may outlive, unless it is kept.
_callbacks: list[Callable[[np.ndarray], Any]] = []


def fetched(excerpts: Excerpts, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The values and tails of the records at these positions, each once, and each one's place."""
    _callbacks.append(callback := lambda positions: _read(excerpts, positions))
    values, tails, places, failure = tf.numpy_function(
        callback, [positions], [tf.uint8, tf.uint8, tf.int32, tf.string], stateful=False
    )
    for part, width in zip((values, tails), _widths(excerpts)):
        part.set_shape([None, width])
    places.set_shape(positions.shape)
    failure.set_shape([])
    return checked((values, tails, places), tf.equal(failure, ""), failure)


def _widths(excerpts: Excerpts) -> list[int]:
    return [span.stop - span.start for span in (excerpts.layout.values, excerpts.layout.tail)]


def _read(excerpts: Excerpts, positions: np.ndarray) -> tuple[np.ndarray | bytes, ...]:
    """An error is returned, since TensorFlow would log a raised one with its traceback."""
    _busy_threads.add(threading.get_ident())
    distinct, places = np.unique(positions, return_inverse=True)
    parts = [untouched((len(distinct), n), np.dtype(np.uint8)) for n in _widths(excerpts)]
    failure = ""
    try:
        if _exiting.is_set():
            raise FedtfError("Python is exiting.")
        excerpts.read(distinct, *parts)
    except (FedtfError, RuntimeError) as error:  # Pools refuse work as Python begins to exit.
        failure = str(error)
    finally:
        _was_asked.set()
        _busy_threads.discard(threading.get_ident())
    return *parts, places.astype(np.int32), failure.encode()


@atexit.register
def _stop_reading_ahead() -> None:
    """A thread that is in Python as it shuts down never returns, and its iterator waits for it."""
    _exiting.set()
    while _busy_threads or _was_asked.is_set():
        _was_asked.clear()
        time.sleep(_QUIET_SECONDS)
