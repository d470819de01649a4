"""Keeps Beam's logging from changing the program's. It is needed before Beam is imported."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def own_logging(level: int = logging.WARNING) -> Iterator[None]:
    """Beam would give the root logger a handler, and the program's `basicConfig` then no effect.

    It also warns that its in-memory mode runs one bundle at a time, which is not so.
    """
    root, portability = logging.getLogger(), logging.getLogger("apache_beam.runners.portability")
    earlier, handler = portability.level, logging.StreamHandler()
    portability.setLevel(logging.ERROR)
    handler.setLevel(level)
    if not root.handlers:
        root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
        portability.setLevel(earlier)
