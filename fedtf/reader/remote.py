"""Reads a remote file inside a graph, with the same client and credentials as everything else."""

import atexit
import threading
import time

import numpy as np
import tensorflow as tf

from fedtf.records import storage

_QUIET_SECONDS = 0.1
_exiting, _was_asked = threading.Event(), threading.Event()
_busy_threads: set[int] = set()


def read_file(path: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.numpy_function(_fetched, [path], tf.string, stateful=False), [])


def _fetched(path: bytes) -> np.ndarray:
    _busy_threads.add(threading.get_ident())
    try:
        # No content fails the checksum, which ends the graph's loop over the files.
        content = b"" if _exiting.is_set() else storage.as_path(path.decode()).read_bytes()
        return np.array(content, object)
    finally:
        _was_asked.set()
        _busy_threads.discard(threading.get_ident())


@atexit.register
def _stop_reading_ahead() -> None:
    """A thread that is in Python as it shuts down never returns, and its iterator waits for it."""
    _exiting.set()
    while _busy_threads or _was_asked.is_set():
        _was_asked.clear()
        time.sleep(_QUIET_SECONDS)
