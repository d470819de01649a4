"""Keeps a job from changing the program that runs it."""

import os
import random

from apache_beam.runners.worker import opcounters
from apache_beam.utils.thread_pool_executor import shared_unbounded_instance

# Its draws would move the program's seeded ones on, by a number that depends on the cores.
opcounters.random = random.Random()  # type: ignore[assignment]
if hasattr(os, "register_at_fork"):
    # A forked process would wait for ever for the pool's idle threads, which it does not have.
    os.register_at_fork(after_in_child=shared_unbounded_instance().__init__)
