"""Helpers that several test files share."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from fedtf.records import storage, writer
from fedtf.records.dataset import StoredDataset, offsets
from fedtf.records.publish import building
from fedtf.records.schema import Rows, Schema

ROOT = Path(__file__).parent.parent


def python(*arguments, **options):
    """Runs a new interpreter, and returns the finished process with its output as text."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def images(rows, shape=(8, 8, 3), classes=4, seed=0):
    """Random pixels and labels."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, 256, (rows, *shape), np.uint8), rng.permutation(rows) % classes


def write_dataset(out, splits, client_names=None, partition="iid", **schema):
    """Writes `{"train": (x, y, client_sizes)}` as a dataset, in the order given, without Beam."""
    x, y, _ = splits["train"]
    classes = max(int(labels.max()) + 1 for _, labels, _ in splits.values())
    names = None if y.dtype.kind == "f" else tuple(map(str, range(classes)))
    schema = Schema(**{"shape": x.shape[1:], "dtype": x.dtype.name, "class_names": names, **schema})
    written = {}
    with building(out) as build:
        for split, (x, y, sizes) in splits.items():
            clients = np.repeat(np.arange(len(sizes)), sizes)
            rows = Rows(x.reshape(len(x), -1), y, clients, np.arange(len(y)))
            cuts = offsets(writer.file_sizes(np.array(sizes), schema))
            files = [
                writer.write_file(
                    build.folder,
                    writer.file_name("arrays", split, index, len(cuts) - 1),
                    schema,
                    Rows(*(part[cuts[index] : cuts[index + 1]] for part in rows)),
                )
                for index in range(len(cuts) - 1)
            ]
            counts = np.zeros((len(sizes), schema.num_classes), np.int64)
            if not schema.is_regression:
                np.add.at(counts, (clients, y), 1)
            written[split] = writer.WrittenSplit(files, np.array(sizes), counts)
        writer.finish(
            build.folder,
            name="arrays",
            recipe={"dataset": "arrays", "partition": partition, "seed": 0, "sources": []},
            schema=schema,
            splits=written,
            client_names=client_names,
        )
    return out


def gathered(dataset):
    """A finite dataset's batches, end to end."""
    import tensorflow as tf

    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *dataset)


def rows_of(dataset):
    """The source rows that a dataset with `ids=True` yields, in order."""
    return [row for *_, ids in dataset for row in ids["row"].numpy().tolist()]


def stored(path, split="train"):
    """A split's rows in the source's order, with its `schema`, read without TensorFlow."""
    dataset = StoredDataset(path)
    files = range(len(dataset.split(split).info.files))
    rows = Rows(*map(np.concatenate, zip(*map(dataset.split(split).read, files))))
    order = np.argsort(rows.source_rows)
    x, y, clients, source_rows = (part[order] for part in rows)
    return SimpleNamespace(x=x, y=y, clients=clients, rows=source_rows, schema=dataset.schema)


def contents(folder):
    return {file.name: file.read_bytes() for file in storage.as_path(folder).iterdir()}


def libsvm_text(rows, columns=20, seed=0):
    rng = np.random.default_rng(seed)
    lines = (
        f"{rng.integers(3)} " + " ".join(f"{n}:{v:.5g}" for n, v in enumerate(row, 1))
        for row in rng.normal(size=(rows, columns))
    )
    return "\n".join(lines) + "\n"


def tar_of(members, mode="w:gz"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, member in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(member)
            archive.addfile(info, io.BytesIO(member))
    return content.getvalue()
