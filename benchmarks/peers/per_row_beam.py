"""The usual job: one `tf.train.Example` an element, grouped by client. Usage: NAME SOURCE OUT"""

import gzip
import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import tensorflow as tf
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

name, source, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])


def idx(split):
    prefix = {"train": "train", "test": "t10k"}[split]
    x, y = (
        np.frombuffer(gzip.decompress((source / f"{prefix}-{kind}-ubyte.gz").read_bytes()), "B")
        for kind in ("images-idx3", "labels-idx1")
    )
    return x[16:].reshape(-1, 784), y[8:]


def cifar(split):
    files = sorted(source.rglob("data_batch*" if split == "train" else "test_batch*"))
    rows = np.concatenate([np.fromfile(file, "B") for file in files]).reshape(-1, 3073)
    return rows[:, 1:].reshape(-1, 3, 1024).swapaxes(1, 2), rows[:, 0]


def adult(split):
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


def npz(split):
    arrays = np.load(source)
    return arrays[f"x_{split}"], arrays[f"y_{split}"]


def svhn(split):
    import scipy.io

    found = scipy.io.loadmat(source / f"{split}_32x32.mat")
    return np.moveaxis(found["X"], -1, 0), found["y"].ravel() % 10


def rows(split):
    x, y = {"cifar10": cifar, "adult": adult, "npz": npz, "svhn": svhn}.get(name, idx)(split)
    for row, client in enumerate(np.random.default_rng(0).permutation(len(y)) % 100):
        record = tf.train.Example()
        features = record.features.feature
        features["data"].bytes_list.value.append(x[row].tobytes())
        for key, value in (("label", y[row]), ("client", client), ("row", row)):
            features[key].int64_list.value.append(value)
        yield f"{split}-{client}", record.SerializeToString()


def write(key, records):
    with tf.io.TFRecordWriter(str(out / key)) as file:
        for record in records:
            file.write(record)


out.mkdir(exist_ok=True)
with beam.Pipeline(FnApiRunner()) as job:
    (
        job
        | beam.Create(["train", "test"])
        | beam.FlatMap(rows)
        | beam.GroupByKey()
        | beam.MapTuple(write)
    )
