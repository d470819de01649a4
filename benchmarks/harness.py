"""Times contenders side by side, and prints each comparison as a row of a Markdown table."""

import atexit
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
# The real files, and a folder with the whole of CIFAR-10 and Fashion-MNIST; see docs/benchmarks.md.
DATA = Path(os.environ.get("FEDTF_DATA", ROOT.parent / "shared" / "data"))
FULL = Path(os.environ.get("FEDTF_FULL_DATA", DATA))
FEDTF = str(Path(sys.executable).with_name("fedtf"))
PEER_PYTHON = str(ROOT / ".venv-peers" / "bin" / "python")

Work = Callable[[], Any]


def command(*words: object) -> Work:
    """The work of running one whole process."""
    return lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True)


def race(
    contenders: Mapping[str, Work],
    repeats: int = 5,
    warm: bool = True,
    turn: float = 0,
    tidy: Work = lambda: None,
) -> dict[str, float]:
    """Each contender's median seconds. They take turns, so that drift hits all alike.

    In a turn the work is repeated until `turn` seconds have passed. `tidy` runs after it, untimed.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warm + repeats):
        for name, work in contenders.items():
            start, calls, taken = time.perf_counter(), 0, 0.0
            while taken <= turn:
                work()
                calls, taken = calls + 1, time.perf_counter() - start
            times[name].append(taken / calls)
            tidy()
            if name == "NumPy":
                time.sleep(0.12)  # OpenBLAS's threads spin this long, on the next turn's cores.
    return {name: statistics.median(taken[warm:]) for name, taken in times.items()}


def report(
    work: str, ours: float, against: str, theirs: float, target: float | None, limit: str = ""
) -> None:
    goal = "" if target is None else f"{target:g}×" + " (missed)" * (theirs / ours < target)
    cells = [work, duration(ours), against, duration(theirs), f"{theirs / ours:.2f}×", goal, limit]
    print("| " + " | ".join(cells) + " |", flush=True)


def compare(
    work: str,
    ours: Work,
    peers: Mapping[str, Work],
    *,
    target: float | None = 2,
    limit: tuple[str, Work] | None = None,
    repeats: int = 5,
    warm: bool = True,
    per: int = 1,
    turn: float = 0,
    tidy: Work = lambda: None,
) -> None:
    """Reports fedtf against the fastest of `peers`. Each call does the work `per` times.

    `limit` names a part of the work that nothing can avoid, and does only that.
    """
    raced = race(
        {"fedtf": ours, **peers, **dict([limit] if limit else [])}, repeats, warm, turn, tidy
    )
    times = {name: taken / per for name, taken in raced.items()}
    best, floor = min(peers, key=times.__getitem__), ""
    if limit:
        floor = f"{limit[0]}: {duration(times[limit[0]])}, {times[best] / times[limit[0]]:.1f}×"
    report(work, times["fedtf"], best, times[best], target, floor)


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if seconds * scale >= 1:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def converting(folder: Path, *words: object, before: tuple[str, ...] = ()) -> Work:
    """`fedtf convert` into a new folder each time, so that removing the last is not timed."""
    return lambda: command(
        *before, FEDTF, "convert", *words, "--out", tempfile.mkdtemp(dir=folder)
    )()


def peer_times(script: str, *words: object) -> dict[str, float]:
    """Runs a script of peers/ in its own environment. Its last line is its timings, as JSON."""
    finished = command(PEER_PYTHON, ROOT / "benchmarks" / "peers" / script, *words)()
    return json.loads(finished.stdout.splitlines()[-1])


def peer_at_work(script: str, *words: object) -> Callable[[str], Work]:
    """Starts a script of peers/ that does the work named by each line, and then prints a line."""
    words = PEER_PYTHON, ROOT / "benchmarks" / "peers" / script, *words
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    peer = subprocess.Popen(list(map(str, words)), **pipes, env={**os.environ, "TQDM_DISABLE": "1"})
    atexit.register(peer.communicate)

    def work(name: str) -> None:
        peer.stdin.write(f"{name}\n".encode())
        peer.stdin.flush()
        if not peer.stdout.readline():
            raise RuntimeError(f"{script} stopped at {name}.")

    work("nothing")  # Its start is not timed.
    return lambda name: lambda: work(name)


def scratch() -> Path:
    """A folder that is removed when the benchmark ends."""
    folder = tempfile.mkdtemp(prefix="fedtf-bench-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def source(name: str) -> Path:
    """A real dataset's files, in full if they are to be had."""
    return FULL / name if (FULL / name).exists() else DATA / name
