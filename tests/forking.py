"""Programs in a process of their own, forked from one that has already imported TensorFlow."""

import gc
import json
import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tensorflow"])


def _run(program, arguments, environment, folder):
    gc.freeze()  # Or a collection would copy all the pages that the fork shares.
    for stream in (1, 2):
        os.dup2(os.open(folder / str(stream), os.O_WRONLY | os.O_CREAT), stream)
    os.environ.update(environment)
    sys.argv = list(map(str, [program, *arguments]))
    if isinstance(program, Path):
        runpy.run_path(program, run_name="__main__")
    else:
        exec(program, {"__name__": "__main__"})


def _printed(program, runs):
    with ExitStack() as stack:
        started = []
        for run in runs:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            process = _context.Process(target=_run, args=(program, *run, folder))
            process.start()
            stack.callback(process.kill)
            started.append((process, folder))
        for process, folder in started:
            process.join(300)
            assert process.exitcode == 0, (folder / "2").read_text()
        return [(folder / "1").read_text() for _, folder in started]


def printed_by(program, *arguments):
    """The output of a file or a text, which must succeed."""
    return _printed(program, [(arguments, {})])[0]


def printed_by_two_workers(program, *arguments_of_each):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    configs = ({"cluster": cluster, "task": {"type": "worker", "index": n}} for n in range(2))
    environments = ({"TF_CONFIG": json.dumps(config)} for config in configs)
    return _printed(program, zip(arguments_of_each, environments, strict=True))
