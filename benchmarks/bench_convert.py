"""Converting the published datasets, as whole processes."""

import sys

import numpy as np
import scipy.io

from harness import FEDTF, PEER_PYTHON, ROOT, command, compare, converting, scratch, source

folder, peers = scratch(), ROOT / "benchmarks" / "peers"


def ours(name, path):
    return converting(folder, name, "--source", path, "--clients", 100)


x, y = (
    np.random.default_rng(0).integers(256, size=(30_000, 32, 32, 3), dtype="B"),
    np.arange(30_000) % 10,
)
np.savez(folder / "a.npz", x_train=x, y_train=y, x_test=x[:5000], y_test=y[:5000])
for split, rows in (("train", 30_000), ("test", 5000)):
    scipy.io.savemat(
        folder / f"{split}_32x32.mat", {"X": np.moveaxis(x[:rows], 0, -1), "y": y[:rows]}
    )

paths = {name: source(name) for name in ("mnist", "fashion_mnist", "cifar10", "adult")}
for name, path in (paths | {"svhn": folder, "npz": folder / "a.npz"}).items():
    if path.exists():
        beam = command(sys.executable, peers / "per_row_beam.py", name, path, folder / "beam")
        target = 4 if name == "mnist" else 2
        compare(
            f"{name} to 100 clients",
            ours(name, path),
            {"per-row Beam": beam},
            target=target,
            repeats=3,
            warm=False,
        )

command(
    FEDTF,
    "convert",
    "mnist",
    "--source",
    paths["mnist"],
    "--out",
    folder / "mnist",
    "--clients",
    100,
)()
grouper = command(
    PEER_PYTHON, peers / "grouper.py", "convert", folder / "mnist", folder / "grouper"
)
compare(
    "mnist to 100 clients",
    ours("mnist", paths["mnist"]),
    {"Dataset Grouper": grouper},
    target=15,
    repeats=1,
    warm=False,
)
