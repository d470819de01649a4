"""Keeps a job from changing the program that runs it."""

import logging
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

from apache_beam.runners.worker import opcounters
from apache_beam.utils.thread_pool_executor import shared_unbounded_instance

# Its draws would move the program's seeded ones on, by a number that depends on the cores.
opcounters.random = random.Random()  # type: ignore[assignment]
if hasattr(os, "register_at_fork"):
    # A forked process would wait for ever for the pool's idle threads, which it does not have.
    os.register_at_fork(after_in_child=shared_unbounded_instance().__init__)


@contextmanager
def own_logging() -> Iterator[None]:
    """Beam would give the root logger a handler, and the program's `basicConfig` then no effect.

    It also warns that its in-memory mode runs one bundle at a time, which is not so.
    """
    root, portability = logging.getLogger(), logging.getLogger("apache_beam.runners.portability")
    level, handler = portability.level, logging.StreamHandler()
    portability.setLevel(logging.ERROR)
    if not root.handlers:
        root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
        portability.setLevel(level)
