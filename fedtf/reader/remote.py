"""Reads remote files inside a graph, with the same client and credentials as everything else."""

import atexit
import threading
import time

import numpy as np
import tensorflow as tf

from fedtf.records import storage

_QUIET_SECONDS = 0.1
_exiting, _was_asked = threading.Event(), threading.Event()
_busy_threads: set[int] = set()


def read_files(paths: tf.Tensor) -> tf.Tensor:
    """All at once, from one of TensorFlow's threads."""
    return tf.ensure_shape(tf.numpy_function(_fetched, [paths], tf.string, stateful=False), [None])


def _fetched(urls: np.ndarray) -> np.ndarray:
    _busy_threads.add(threading.get_ident())
    try:
        # No content fails the checksum, which ends the graph's loop over the files.
        contents = dict.fromkeys(urls, b"")
        if not _exiting.is_set():
            paths = [storage.as_path(url.decode()) for url in contents]
            contents = dict(zip(contents, storage.read_remote(paths)))
        return np.array([contents[url] for url in urls], object)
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
