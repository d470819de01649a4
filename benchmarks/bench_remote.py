"""A dataset on a store that takes 40 ms to answer, against only fetching its files."""

import atexit
import subprocess
import sys

import fsspec

import fedtf
from harness import ROOT, compare, scratch, source

folder = scratch()
fedtf.convert("cifar10", folder / "d", source=source("cifar10"), clients=100)
words = [sys.executable, ROOT / "benchmarks" / "slow_store.py", folder]
store = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
atexit.register(store.kill)
url = f"http://127.0.0.1:{int(store.stdout.readline())}/d"
files = list((folder / "d").glob("*train.tfrecord*"))
urls, size = [f"{url}/{file.name}" for file in files], sum(file.stat().st_size for file in files)

for work, memory in (("`load` and a pass", "1GiB"), ("the same, twice `memory`", size // 2)):
    compare(
        work,
        lambda m=memory: sum(1 for _ in fedtf.load(url, memory=m).stream(256, seed=0, epochs=1)),
        {"the limit: fetching all files at once": lambda: fsspec.filesystem("http").cat(urls)},
        target=None,
    )
