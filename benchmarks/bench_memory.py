"""Data that is ten times `memory`: streams, and the rounds, clients and shards of many clients."""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import tensorflow as tf

import fedtf
import generated
from fedtf.records.dataset import offsets
from harness import compare, scratch, source
from stock import AUTO, Stock, taking

folder, rng = scratch(), np.random.default_rng(0)


def interleaving(stock, files, batch, held):
    """Streams through a shuffle buffer of `held` rows."""
    files = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)).repeat()
    for cycle in (4, 16):
        records = files.interleave(tf.data.TFRecordDataset, cycle, 16, AUTO, deterministic=False)
        batches = records.shuffle(held).batch(batch).map(stock.whole, AUTO).prefetch(2)
        yield f"stock, interleaving {cycle} files", batches


def opened(path):
    os.sync()  # Or writing it out would take a core from the contenders.
    stock = Stock(path)
    return fedtf.load(path, memory=stock.rows // 10 * stock.schema.row_bytes), stock


def reading(files):
    return lambda: [len(Path(file).read_bytes()) for file in files]


def streams(work, data, stock, files, batch):
    steps = len(data) // batch
    forms = interleaving(stock, files, batch, stock.rows // 10)
    peers = {name: taking(steps, form) for name, form in forms}
    ours, limit = taking(steps, data.stream(batch, seed=0)), ("reading the files", reading(files))
    compare(f"`stream({batch})` of {work}", ours, peers, limit=limit, per=steps)


def with_a_file_each(data, stock):
    """TensorFlow cannot seek in a file, so stock is given one for each client."""
    records = np.concatenate([np.fromfile(file, np.uint8) for file in stock.files])
    records, place = records.reshape(stock.rows, -1), scratch()
    for client, (start, stop) in enumerate(pairwise(offsets(data.client_sizes))):
        records[start:stop].tofile(place / str(client))
    os.sync()
    return [str(place / str(client)) for client in range(data.num_clients)]


def stock_rounds(stock, files, cohort, rows):
    def client(file):
        return tf.data.TFRecordDataset(file).shuffle(rows).batch(rows)

    drawn = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)).repeat()
    for name, clients in (
        ("stock, a file after another", drawn.flat_map(client)),
        ("stock, interleaving 4 files", drawn.interleave(client, 4, 1, AUTO, deterministic=False)),
    ):
        yield name, clients.rebatch(cohort * rows).map(stock.whole, AUTO).prefetch(2)


def many_clients(clients, rows):
    x = rng.integers(256, size=(clients * rows, 28, 28, 1), dtype=np.uint8)
    arrays = {"train": (x, rng.integers(10, size=len(x)))}
    data, stock = opened(fedtf.convert(arrays, folder / str(clients), clients=clients))
    files, work = with_a_file_each(data, stock), f"{clients:,} clients of {rows} rows"
    for cohort in (10, 100):
        count = 2000 // cohort
        peers = {
            name: taking(count, form) for name, form in stock_rounds(stock, files, cohort, rows)
        }
        compare(
            f"a round of {cohort} of {work}",
            taking(count, data.rounds(cohort, 10, seed=0)),
            peers,
            limit=("reading the files", reading(rng.choice(files, 2000))),
            per=count,
        )
    streams(f"a quarter of {work}", data.shard(0, 4), stock, files[::4], 256)

    def visiting(batches_of):
        return lambda: [next(iter(batches_of(n))) for n in rng.integers(clients, size=20)]

    compare(
        f"the first batch of one of {work}",
        visiting(lambda n: data.client(n).stream(10, seed=0)),
        {
            "stock": visiting(
                lambda n: tf.data.TFRecordDataset(files[n]).shuffle(rows).batch(10).map(stock.whole)
            )
        },
        per=20,
    )


epsilon = generated.epsilon(folder / "rows", 100_000)
for name, given in (
    ("epsilon", epsilon),
    ("cifar10", source("cifar10")),
    ("adult", source("adult")),
):
    data, stock = opened(fedtf.convert(name, folder / name, source=given, clients=100))
    for batch in (32, 256):
        streams(name, data, stock, stock.files, batch)
many_clients(25_000, 40)
many_clients(4_000, 250)
