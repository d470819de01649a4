"""Rounds, devices and many clients."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

import fedtf
import generated
from harness import (
    PEER_PYTHON,
    ROOT,
    command,
    compare,
    peer_at_work,
    peer_times,
    race,
    report,
    scratch,
    source,
)
from stock import Stock, taking

cpus = [tf.config.LogicalDeviceConfiguration()] * 4
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], cpus)
folder, unit = scratch(), fedtf.Parser(normalize="unit")
rng = np.random.default_rng(0)


def loaded(name, clients, partition="iid"):
    out = folder / f"{name}-{clients}-{partition}"
    path = fedtf.convert(name, out, source=source(name), clients=clients, partition=partition)
    stock = Stock(path, lambda values: tf.cast(values, tf.float32) / 255)
    return fedtf.load(path, parser=unit), stock


def stock_rounds(stock, rounds, taken=None):
    """Each client's epoch, or `taken` rows, is one element with no padding: stock's best case."""
    forms = [stock.streams(taken or rows, files, rows) for rows, files in stock.clients()]

    def work(name):
        clients = [iter(form[name]) for form in forms]
        list(map(next, clients))
        return lambda: [
            next(clients[n])[1]
            for _ in range(rounds)
            for n in rng.choice(len(clients), 10, replace=False)
        ]

    return {name: work(name) for name in forms[0]}


def filling(sizes):
    """On both cores, in memory that has its pages."""
    room, pool = np.ones(max(sizes), np.float32), ThreadPoolExecutor(2)
    return lambda: [list(pool.map(np.copyto, np.array_split(room[:n], 2), (1, 1))) for n in sizes]


for name, partition in (
    ("fashion_mnist", "dirichlet"),
    ("cifar10", "iid"),
    ("cifar10", "dirichlet"),
):
    if not source(name).exists():
        continue
    data, stock = loaded(name, 100, partition)
    rounds = data.rounds(10, 10, seed=0)
    compare(
        f"a round of 10 {name} clients, `{partition}`",
        taking(50, rounds),
        stock_rounds(stock, 50),
        limit=("filling the padded x", filling([math.prod(r.x.shape) for r in rounds.take(50)])),
        per=50,
        repeats=3,
    )

data, stock = loaded("mnist", 10)
compare(
    "5 local steps of 32, 10 clients of 6,000 rows",
    taking(200, data.rounds(10, 32, local_steps=5, seed=0)),
    stock_rounds(stock, 200, 5 * 32),
    per=200,
    repeats=3,
)

data, stock = loaded("mnist", 100)
ours, work = taking(100, data.rounds(10, 10, seed=0)), "a round of 10 MNIST clients"
compare(work, ours, stock_rounds(stock, 100), target=3, per=100, repeats=3)
pixels, labels = tf.zeros([60_000, 784], tf.uint8) + 1, tf.zeros([60_000], tf.int32)


@tf.function(jit_compile=True)
def scaled(values):
    return tf.cast(values, tf.float32) / 255


def gather_by_hand():
    for _ in range(100):
        picks = rng.choice(100, (10, 1), replace=False) * 600 + rng.permuted(
            np.tile(np.arange(600), (10, 1)), axis=1
        )
        scaled(tf.gather(pixels, picks)), tf.gather(labels, picks)


compare(work, ours, {"the limit: one gather by hand": gather_by_hand}, target=0.87, per=100)
command(
    PEER_PYTHON, ROOT / "benchmarks/peers/grouper.py", "convert", stock.folder, folder / "grouper"
)()
flower = {"Flower Datasets": peer_at_work("flower.py", "rounds")("100 rounds")}
compare(work, ours, flower, target=30, limit=("one gather by hand", gather_by_hand), per=100)
seconds = race({"": ours})[""] / 100
report(
    work,
    seconds,
    "Dataset Grouper",
    peer_times("grouper.py", "rounds", stock.folder, folder / "grouper")["round"],
    100,
)

data, stock = loaded("mnist", 64)
for devices in (8, 64):
    steps = 4000 // devices
    forms = [
        stock.streams(256 // devices, stock.files[n::devices], 60_000 // devices)
        for n in range(devices)
    ]
    peers = {name: taking(steps, *(form[name] for form in forms)) for name in forms[0]}
    compare(
        f"`per_device(256, {devices})`",
        taking(steps, *data.per_device(256, devices, seed=0)),
        peers,
        per=steps,
        repeats=3,
    )
forms.clear()
peers.clear()

strategy = tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(4)])
peers = {
    name: taking(
        300,
        strategy.distribute_datasets_from_function(lambda _, name=name: stock.streams(64)[name]),
    )
    for name in stock.streams(64)
}
idle = tf.data.Dataset.from_tensors(next(iter(data.batches(64)))).repeat()
compare(
    "`distribute(256)`, 4 replicas",
    taking(300, data.distribute(strategy, 256, seed=0)),
    peers,
    limit=(
        "one batch, repeated",
        taking(300, strategy.distribute_datasets_from_function(lambda _: idle)),
    ),
    per=300,
    repeats=3,
)
peers.clear()


path = fedtf.convert(
    "csv",
    folder / "many",
    source=generated.short_rows(folder / "short.csv", 1_000_000),
    clients=100_000,
)
report(
    "`load` of 100,000 clients",
    race({"": lambda: fedtf.load(path).client_sizes})[""],
    "one second",
    1,
    1,
)
