"""The usual job: one `tf.train.Example` a row, in a plain loop or as elements of Beam.

Usage: loop|beam FORM SOURCE CLIENTS OUT
"""

import gzip
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import tensorflow as tf


def idx(source, split):
    prefix = {"train": "train", "test": "t10k"}[split]
    x, y = (
        np.frombuffer(gzip.decompress((source / f"{prefix}-{kind}-ubyte.gz").read_bytes()), "B")
        for kind in ("images-idx3", "labels-idx1")
    )
    return x[16:].reshape(-1, 784), y[8:]


def cifar(source, split):
    files = sorted(source.rglob("data_batch*" if split == "train" else "test_batch*"))
    labels = 1 if files else 2
    rows = np.concatenate([np.fromfile(file, "B") for file in files or [source / f"{split}.bin"]])
    rows = rows.reshape(-1, labels + 3072)
    return rows[:, labels:].reshape(-1, 3, 1024).swapaxes(1, 2), rows[:, labels - 1]


def adult(source, split):
    lines = (source / {"train": "adult.data", "test": "adult.test"}[split]).read_text().split("\n")
    table = [line.split(", ") for line in lines if "," in line and "?" not in line]
    codes = [{} for _ in range(15)]
    rows = np.array(
        [
            [int(c) if c.isdigit() else k.setdefault(c, len(k)) for c, k in zip(r, codes)]
            for r in table
        ]
    )
    return rows[:, :14], rows[:, 14]


def npz(source, split):
    arrays = np.load(source)
    return arrays[f"x_{split}"], arrays[f"y_{split}"]


def svhn(source, split):
    import scipy.io

    found = scipy.io.loadmat(source / f"{split}_32x32.mat")
    return np.moveaxis(found["X"], -1, 0), found["y"].ravel() % 10


def lupa(source, split):
    spec = {
        "data": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    records = tf.data.TFRecordDataset(source / f"{split}.tfrecords").batch(10**6)
    parsed = tf.io.parse_example(records.get_single_element(), spec)
    return tf.io.decode_raw(parsed["data"], tf.uint8).numpy(), parsed["label"].numpy()


def tfds(source, split):
    import tensorflow_datasets

    config = tensorflow_datasets.ReadConfig(
        num_parallel_calls_for_decode=None, num_parallel_calls_for_interleave_files=None
    )
    builder = tensorflow_datasets.builder_from_directory(source)
    rows = builder.as_dataset(split, as_supervised=True, read_config=config)
    return [part.numpy() for part in rows.batch(10**6).get_single_element()]


def digits(_, split):
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    rows = (np.arange(len(y)) % 5 == 4) == (split == "test")
    return x[rows].astype("B"), y[rows]


def csv(source, split):
    import pyarrow.csv

    files = sorted(Path(source).glob("*.csv")) or [source]
    columns = pyarrow.concat_tables(map(pyarrow.csv.read_csv, files)).columns
    coded = [
        c.combine_chunks().dictionary_encode().indices if c.type == "string" else c for c in columns
    ]
    table = np.column_stack(coded)[: None if split == "train" else 0]
    return table[:, :-1], table[:, -1].astype(int)


def records(split, x, y, clients):
    for row, client in enumerate(np.random.default_rng(0).permutation(len(y)) % clients):
        record = tf.train.Example()
        features = record.features.feature
        features["data"].bytes_list.value.append(x[row].tobytes())
        for key, value in (("label", y[row]), ("client", client), ("row", row)):
            features[key].int64_list.value.append(value)
        # As in fedtf, more than 1,000 clients share files.
        yield f"{split}-{client % 1000}", record.SerializeToString()


def write(out, key, payloads):
    with tf.io.TFRecordWriter(str(out / key)) as file:
        for payload in payloads:
            file.write(payload)


def in_loop(read, clients, out):
    files = defaultdict(list)
    for split in ("train", "test"):
        for key, payload in records(split, *read(split), clients):
            files[key].append(payload)
    for key, payloads in files.items():
        write(out, key, payloads)


def in_beam(read, clients, out):
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    with beam.Pipeline(FnApiRunner()) as job:
        (
            job
            | beam.Create(["train", "test"])
            | beam.FlatMap(lambda split: records(split, *read(split), clients))
            | beam.GroupByKey()
            | beam.MapTuple(lambda key, payloads: write(out, key, payloads))
        )


if __name__ == "__main__":
    how, form, source, clients, out = sys.argv[1:]
    reader = {f.__name__: f for f in (idx, cifar, adult, npz, svhn, lupa, tfds, digits, csv)}[form]
    Path(out).mkdir(exist_ok=True)
    run = {"loop": in_loop, "beam": in_beam}[how]
    run(lambda split: reader(Path(source), split), int(clients), Path(out))
