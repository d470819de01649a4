"""Planning a million rows: each row's client, and its place in the files."""

import functools

import numpy as np

from fedtf.memory import keep_freed_blocks
from fedtf.pipelines import partitioners
from fedtf.pipelines.planning.plan import Recipe, plan
from fedtf.pipelines.planning.pool import Pool
from harness import compare, peer_at_work, scratch

ROWS = 1_000_000
owners = scratch() / "owners.npy"
rng = np.random.default_rng(0)
# One deals the rows, and one orders each client's.
SHUFFLING = "two shuffles", lambda: (rng.permutation(ROWS), rng.permutation(ROWS))
keep_freed_blocks()  # As the job does.

for clients in (100, 10_000):
    pool = Pool(
        origin=np.zeros(ROWS, np.int8),
        rows=np.arange(ROWS),
        labels=rng.integers(10, size=ROWS, dtype=np.int32),
        class_names=tuple("0123456789"),
        keys={"age": rng.random(ROWS), "site": rng.integers(clients, size=ROWS)},
        data_rows={"train": ROWS},
    )
    np.save(owners, pool.keys["site"])
    # Each of ours, and Flower's nearest kind.
    kinds = {
        "iid": "iid",
        "stratified": "classes",
        "shards": "shards",
        "dirichlet": "dirichlet",
        "classes": "classes",
        "quantity": "sizes",
        "sizes:" + ",".join("1" * clients): "sizes",
        "feature:column=age,strictness=0.5": "feature",
        "column:name=site": "column",
        f"file:path={owners}": "column",
    }
    flower = peer_at_work("flower.py", "partition", clients)
    for spec, kind in kinds.items():
        recipe = Recipe(partitioner=partitioners.parse(spec), clients=clients)
        is_quick = kind in ("iid", "shards", "sizes")
        compare(
            f"{spec.partition(':')[0]}, {clients:,} clients",
            functools.partial(plan, pool, recipe),
            {f"Flower's {kind}": flower(kind)},
            limit=SHUFFLING if is_quick else None,
            repeats=7 if is_quick else 1,
            warm=is_quick,
        )
