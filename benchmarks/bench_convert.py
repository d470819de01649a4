"""Converting each kind of source: as a whole process, and from a Python that is already running."""

import hashlib
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import farmhash
import google_crc32c
import numpy as np
import scipy.io
from peers import per_row

import empty_job
import fedtf
import generated
from harness import PEER_PYTHON, ROOT, command, compare, converting, scratch, source

folder, peers, rng = scratch(), ROOT / "benchmarks" / "peers", np.random.default_rng(0)
EMPTY_JOB = (ROOT / "benchmarks" / "empty_job.py").read_text()


def process(work, name, form, path, clients=100, how="loop", target=2, limit=EMPTY_JOB):
    peer = command(sys.executable, peers / "per_row.py", how, form, path, clients, folder / "peer")
    compare(
        f"{work} to {clients:,} client{'s' * (clients > 1)}",
        converting(folder, name, *(["--source", path] if path else []), "--clients", clients),
        {{"loop": "a `TFRecordWriter` loop", "beam": "per-row Beam"}[how]: peer},
        target=target,
        limit=("the imports and an empty job", command(sys.executable, "-c", limit)),
        repeats=3 if how == "beam" else 1,
        warm=False,
    )


x, y = rng.integers(256, size=(30_000, 32, 32, 3), dtype="B"), np.arange(30_000) % 10
np.savez(folder / "a.npz", x_train=x, y_train=y, x_test=x[:5000], y_test=y[:5000])
mnist = fedtf.convert("mnist", folder / "mnist", source=source("mnist"), clients=100).path
for kind in ("svhn", "cifar100", "lupa"):
    (folder / kind).mkdir()
for split, rows in (("train", 30_000), ("test", 5000)):
    matrices = {"X": np.moveaxis(x[:rows], 0, -1), "y": y[:rows]}
    scipy.io.savemat(folder / f"svhn/{split}_32x32.mat", matrices)
    cells = np.column_stack([y[:rows], y[:rows], x[:rows].reshape(rows, -1)])
    cells.astype("B").tofile(folder / f"cifar100/{split}.bin")
    records = b"".join(file.read_bytes() for file in sorted(mnist.glob(f"*-{split}.tfrecord-*")))
    (folder / f"lupa/{split}.tfrecords").write_bytes(records)

process("mnist", "mnist", "idx", source("mnist"), how="beam", target=4)
grouper = command(PEER_PYTHON, peers / "grouper.py", "convert", mnist, folder / "grouper")
compare(
    "mnist to 100 clients",
    converting(folder, "mnist", "--source", source("mnist"), "--clients", 100),
    {"Dataset Grouper": grouper},
    target=15,
    repeats=1,
    warm=False,
)
process("mnist", "mnist", "idx", source("mnist"), clients=1)
for name, form in {"fashion_mnist": "idx", "cifar10": "cifar", "adult": "adult"}.items():
    if source(name).exists():
        process(name, name, form, source(name))
process("cifar100", "cifar100", "cifar", folder / "cifar100")
process("svhn", "svhn", "svhn", folder / "svhn")
process("npz", "npz", "npz", folder / "a.npz")
process("mnist in LUPA's records", "mnist", "lupa", folder / "lupa")
process("digits", "digits", "digits", "", clients=10, limit=f"import sklearn.datasets\n{EMPTY_JOB}")
process("mnist in fedtf's records", "fedtf", "tfds", mnist)
raw = shutil.copytree(mnist, folder / "raw", ignore=shutil.ignore_patterns("manifest.json"))
process("tfds:mnist, raw,", "tfds:mnist", "tfds", raw)
pixels = {split: per_row.idx(source("mnist"), split) for split in ("train", "test")}
pixels = {split: (x.reshape(-1, 28, 28, 1), y) for split, (x, y) in pixels.items()}
process("tfds:mnist, in PNGs,", "tfds:mnist", "tfds", generated.tfds_images(folder / "png", pixels))
process("100 MB of CSV", "csv", "csv", generated.table(folder / "table.csv", 1e8, 8, 6))
process("1,000 CSV files of 400 rows", "csv", "csv", generated.sites(folder / "sites", 1000, 400))
short_rows = generated.short_rows(folder / "short.csv", 1_000_000)
process("a million short rows", "csv", "csv", short_rows, clients=100_000)


def emptied():
    """So that every contender writes new files, and none waits for another's to reach the disk."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()


def in_the_format(block):
    """The checksums and statistics that the format asks for, each as one call."""
    content = block.ravel().view("B")
    google_crc32c.value(content), farmhash.Fingerprint64(content)
    block.min(0), block.max(0), block.sum(0, block.dtype), np.einsum("ij,ij->j", block, block)
    content.tofile(tempfile.mktemp(dir=out))


def scanned(block):
    return hashlib.sha256(block), block.dtype.kind != "f" or np.isfinite(block).all()


def least_job(x):
    """Rows are read twice: planning must know which have gaps, and files take them shuffled."""
    empty_job.run(4)  # Arrays need no exchange.
    rows = x.reshape(-1, x[0].size if x[0].size > 100 else 100 * x[0].size)
    blocks = 1 + x.nbytes // 2**21
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(scanned, np.array_split(rows, blocks)))
        picks = np.array_split(rng.permutation(len(rows)), blocks)
        list(pool.map(lambda own: in_the_format(rows.take(own, 0)), picks))


out = folder / "arrays"
emptied()
for shape in ((1000, 14), (300_000, 14), (60_000, 28, 28, 1), (20_000, 2000)):
    x = rng.integers(256, size=shape, dtype="B").astype("B" if len(shape) > 2 else float)
    splits = {"train": (x, np.arange(len(x)) % 10), "test": (x[:100], np.arange(100) % 10)}
    compare(
        f"`fedtf.convert` of {'×'.join(f'{size:,}' for size in shape)} arrays",
        lambda splits=splits: fedtf.convert(splits, out, clients=100),
        {"a `TFRecordWriter` loop": lambda splits=splits: per_row.in_loop(splits.get, 100, out)},
        limit=("the empty job and the format's passes", lambda x=x: least_job(x)),
        tidy=emptied,
    )
