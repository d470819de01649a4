"""Flower Datasets on arrays in memory, for `peer_at_work`. Usage: rounds | partition CLIENTS"""

import functools
import sys
import warnings

import datasets
import numpy as np
import pyarrow as pa
from flwr_datasets import partitioner as flower

warnings.simplefilter("ignore")
datasets.disable_progress_bars()
rng = np.random.default_rng(0)


def rounds():
    pixels = pa.FixedSizeListArray.from_arrays(rng.integers(256, size=60_000 * 784, dtype="B"), 784)
    partitioner = flower.IidPartitioner(100)
    partitioner.dataset = datasets.Dataset(
        pa.table({"x": pixels, "y": rng.integers(10, size=60_000)})
    )
    clients = [partitioner.load_partition(n).with_format("numpy") for n in range(100)]

    def batches(client):
        rows, order = clients[client][:], rng.permutation(600)
        return rows["x"][order].astype(np.float32).reshape(60, 10, 784) / 255, rows["y"][order]

    def hundred():
        for _ in range(100):
            list(map(batches, rng.choice(100, 10, replace=False)))

    return {"100 rounds": hundred}


def partitions(count, rows=1_000_000):
    columns = {"y": rng.integers(10, size=rows), "age": rng.random(rows)}
    table = datasets.Dataset(pa.table(columns | {"site": rng.integers(count, size=rows)}))
    kinds = {
        "iid": lambda: flower.IidPartitioner(count),
        "shards": lambda: flower.ShardPartitioner(count, "y", 2),
        "dirichlet": lambda: flower.DirichletPartitioner(count, "y", 0.5, min_partition_size=0),
        "classes": lambda: flower.PathologicalPartitioner(count, "y", 2),
        "sizes": lambda: flower.SizePartitioner([rows // count] * count),
        "feature": lambda: flower.ContinuousPartitioner(count, "age", 0.5),
        "column": lambda: flower.NaturalIdPartitioner("site"),
    }

    def plan(name):
        partitioner = kinds[name]()
        # These two take the rows in order, so a random share needs a shuffle first.
        partitioner.dataset = table.shuffle(0) if name in ("iid", "sizes") else table
        # Flower plans when it is first asked. Only one client is loaded, in its favour.
        partitioner.load_partition(0)

    return {name: functools.partial(plan, name) for name in kinds}


works = rounds() if sys.argv[1] == "rounds" else partitions(int(sys.argv[2]))
works["nothing"] = lambda: None
for line in sys.stdin:
    works[line.strip()]()
    print(flush=True)
