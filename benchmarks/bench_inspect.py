"""The inspection commands and `export`, as whole processes."""

import sys

import numpy as np
import tensorflow as tf

from harness import FEDTF, command, compare, scratch, source

folder, rng = scratch(), np.random.default_rng(0)
COUNT = """import sys, tensorflow as tf
records = tf.data.TFRecordDataset(sys.argv[1], buffer_size=2**22)
print(records.batch(256).reduce(0, lambda n, b: n + tf.size(b)))"""
SURVEY = """import sys, tensorflow as tf
seen = set()
for batch in tf.data.TFRecordDataset(sys.argv[1]).batch(4096).as_numpy_iterator():
    for record in batch:
        for name, feature in tf.train.Example.FromString(record).features.feature.items():
            kind = feature.WhichOneof("kind")
            seen.add((name, kind, len(getattr(feature, kind).value)))"""
command(
    FEDTF, "convert", "mnist", "--source", source("mnist"), "--out", folder / "d", "--clients", 100
)()

for size in (100, 100_000):
    with tf.io.TFRecordWriter(str(folder / "part")) as out:
        for number in range(10_000_000 // size):
            record = tf.train.Example()
            record.features.feature["x"].bytes_list.value.append(bytes(size - 23 + number % 17))
            out.write(record.SerializeToString())
    (folder / "big").write_bytes((folder / "part").read_bytes() * 100)
    peers = {
        "counting with `TFRecordDataset`": command(sys.executable, "-c", COUNT, folder / "big")
    }
    compare(
        f"`verify`, 1 GB of {size:,}-byte records",
        command(FEDTF, "verify", folder / "big"),
        peers,
        repeats=1,
        warm=False,
    )

with tf.io.TFRecordWriter(str(folder / "part")) as out:
    for number in range(20_000):
        features = {
            "label": {"int64_list": {"value": [number % 10]}},
            "tokens": {"int64_list": {"value": rng.integers(30_000, size=number % 13)}},
            "x": {"float_list": {"value": rng.random(4)}},
            "name": {"bytes_list": {"value": [b"%d" % number]}},
        }
        out.write(tf.train.Example(features={"feature": features}).SerializeToString())
(folder / "table").write_bytes((folder / "part").read_bytes() * 150)
surveying = command(sys.executable, "-c", SURVEY, folder / "table")
compare(
    "`inspect`, 3 million records of 4 features",
    command(FEDTF, "inspect", folder / "table"),
    {"a loop over `Example`s": surveying},
    repeats=1,
    warm=False,
)

importing = {"importing TensorFlow": command(sys.executable, "-c", "import tensorflow")}
for work, words, target in (
    ("`inspect`, a dataset", ["inspect", folder / "d"], 10),
    ("`head`, a dataset", ["head", folder / "d"], 10),
    ("`head`, a file of 1 GB", ["head", folder / "big"], 10),
    ("`inspect`, a file of 1 GB", ["inspect", folder / "big"], 2),
    ("`verify`, a dataset", ["verify", folder / "d"], 2),
    ("`plot`", ["plot", folder / "d", "--out", folder / "p.png"], 2),
    (
        "`export`",
        ["export", folder / "d", "--client", 3, "--out", folder / "site", "--overwrite"],
        2,
    ),
):
    compare(work, command(FEDTF, *words), importing, target=target, repeats=3, warm=False)
compare("`demo`", command(FEDTF, "demo"), importing, target=None, repeats=1, warm=False)
