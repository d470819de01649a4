"""Time, memory and disk of full-size jobs on one machine. It needs 40 GB of free disk."""

import os
import shutil
import subprocess
import sys
import time

import psutil

import generated
from harness import scratch

STREAM = """import sys, fedtf
print(sum(len(y) for _, y in fedtf.load(sys.argv[1]).stream(256, seed=0, epochs=1)), "rows")"""
TIMED = """import atexit, time
from fedtf.cli.main import main
from fedtf.pipelines.job.supervisor import Supervised
began, process = {}, Supervised.process
Supervised.process = lambda s, e: began.setdefault(s._step, time.time()) and process(s, e)
steps = ["Scan", "Plan", "Spill", "Write", "Finish"]
atexit.register(lambda: print(
    ", ".join(f"{a} {began[b] - began[a]:.1f} s" for a, b in zip(steps, steps[1:]))))
main()"""
folder = scratch()
if shutil.disk_usage(folder).free < 40e9:
    sys.exit(f"{folder} has less than 40 GB free.")


def measure(work, *words):
    os.sync()  # Or the job would wait for its own source to reach the disk.
    start, used, memory, disk = time.perf_counter(), shutil.disk_usage(folder).used, 0, 0
    process = psutil.Popen(
        list(map(str, words)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    while process.poll() is None:
        memory = max(memory, process.memory_info().rss)
        disk = max(disk, shutil.disk_usage(folder).used - used)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{work} failed.")
    steps = process.stdout.read().splitlines()[-1]
    seconds = time.perf_counter() - start
    print(
        f"| {work} | {seconds:.1f} s | {memory / 1e6:,.0f} MB | {disk / 1e9:.1f} GB | {steps} |",
        flush=True,
    )


def clear():
    shutil.rmtree(folder)
    folder.mkdir()


print("| work | time | peak memory | peak disk | steps |\n|---|---|---|---|---|")
for rows in (40_000, 400_000):
    generated.epsilon(folder / "epsilon_normalized", rows)
    generated.epsilon(folder / "epsilon_normalized.t", rows // 4)
    words = ["--source", folder, "--out", folder / "out", "--clients", 100]
    measure(
        f"Epsilon, {rows * 5 // 4:,} rows, to 100 clients",
        sys.executable,
        "-c",
        TIMED,
        "convert",
        "epsilon",
        *words,
    )
    measure("an epoch of it, with TensorFlow's start", sys.executable, "-c", STREAM, folder / "out")
    clear()
for rows in (1_000_000, 10_000_000):
    words = ["--source", generated.short_rows(folder / "rows.csv", rows), "--out", folder / "out"]
    measure(
        f"{rows:,} short rows to 100,000 clients",
        sys.executable,
        "-c",
        TIMED,
        "convert",
        "csv",
        *words,
        "--clients",
        100_000,
    )
    clear()
