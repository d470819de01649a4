"""Keeps libraries' start-up notices out of a command's output."""

import functools
import importlib
import os
import sys
import threading

_redirecting = threading.Lock()


@functools.cache
def import_quietly(module: str) -> None:
    """TensorFlow's C++ prints some notices as it loads, before it reads its own log level."""
    with _redirecting:
        sys.stderr.flush()
        kept = os.dup(2)
        try:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), 2)
            importlib.import_module(module)
        finally:
            os.dup2(kept, 2)
            os.close(kept)
