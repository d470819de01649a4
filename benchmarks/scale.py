"""Time, memory and disk of full-size jobs on one machine. It needs 40 GB of free disk."""

import shutil
import subprocess
import sys
import time

import psutil

import generated
from harness import FEDTF, scratch

STREAM = """import sys, fedtf
print(sum(len(y) for _, y in fedtf.load(sys.argv[1]).stream(256, seed=0, epochs=1)))"""
folder = scratch()
if shutil.disk_usage(folder).free < 40e9:
    sys.exit(f"{folder} has less than 40 GB free.")


def measure(work, *words):
    start, used, memory, disk = time.perf_counter(), shutil.disk_usage(folder).used, 0, 0
    process = psutil.Popen(list(map(str, words)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = max(memory, process.memory_info().rss)
        disk = max(disk, shutil.disk_usage(folder).used - used)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{work} failed.")
    seconds = time.perf_counter() - start
    print(
        f"| {work} | {seconds:.1f} s | {memory / 1e6:,.0f} MB | {disk / 1e9:.1f} GB |", flush=True
    )


def clear():
    shutil.rmtree(folder)
    folder.mkdir()


print("| work | time | peak memory | peak disk |\n|---|---|---|---|")
for rows in (40_000, 400_000):
    generated.epsilon(folder / "epsilon_normalized", rows)
    generated.epsilon(folder / "epsilon_normalized.t", rows // 4)
    words = ["--source", folder, "--out", folder / "out", "--clients", 100]
    measure(f"Epsilon, {rows * 5 // 4:,} rows, to 100 clients", FEDTF, "convert", "epsilon", *words)
    measure("an epoch of it, with TensorFlow's start", sys.executable, "-c", STREAM, folder / "out")
    clear()
for rows in (1_000_000, 10_000_000):
    words = ["--source", generated.short_rows(folder / "rows.csv", rows), "--out", folder / "out"]
    measure(
        f"{rows:,} short rows to 100,000 clients",
        FEDTF,
        "convert",
        "csv",
        *words,
        "--clients",
        100_000,
    )
    clear()
