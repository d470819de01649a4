"""Writes a dataset of features, with the splits, clients and rows of a dataset of images."""

import operator
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from fedtf.embedding.engine import Engine, engine_for
from fedtf.embedding.resizing import SMALLEST, resized
from fedtf.embedding.vgg16 import VGG16
from fedtf.errors import FedtfError, unknown, whole_number
from fedtf.records import storage, writer
from fedtf.records.dataset import StoredDataset, StoredSplit
from fedtf.records.publish import building
from fedtf.records.scaling import BY_CLIENT, ClientScaling
from fedtf.records.schema import Rows, Schema
from fedtf.records.summary import Summary, describe_rows
from fedtf.terminal import progress
from fedtf.threads import ahead


def embed(
    dataset: storage.Location,
    out: storage.Location,
    model: VGG16 | dict[str, Any] | None = None,
    *,
    normalize: str | None = None,
    size: int | None = None,
    pool: int = 1,
    batch_size: int | None = None,
    overwrite: bool = False,
) -> Summary:
    """`model` may also be the arguments of a `VGG16`, to make once all else is checked."""
    if not isinstance(model, VGG16 | dict | None):
        raise FedtfError(f"embed takes a fedtf.VGG16(...), not {model!r}.")
    stored = StoredDataset(dataset)
    manifest, schema = stored.manifest, stored.schema
    if not schema.is_image or schema.channels not in (1, 3):
        raise FedtfError(
            f"{stored.folder} holds {describe_rows(schema)}. VGG16 embeds grey or RGB images of "
            "uint8, not tables or other arrays."
        )
    if "train" not in stored.splits:
        raise FedtfError(
            f"{stored.folder} has no training rows. Embed first, and export afterwards."
        )
    if normalize not in (None, *BY_CLIENT):
        raise unknown("normalization for embedding", normalize, BY_CLIENT)
    whole_number("size", SMALLEST if size is None else size, SMALLEST, 4096)
    whole_number("batch_size", 1 if batch_size is None else batch_size, 1)
    whole_number("pool", pool, 1, 16)
    stored.check_is_not(out)
    height, width = resized(schema.shape, size)
    # Pooling a 1×1 map only repeats it, which need not cross from the device.
    repeats = pool**2 if max(height, width) < 2 * SMALLEST else 1
    total = sum(split.rows for split in manifest.splits.values())

    with building(out, overwrite) as build, progress("Embed", total, " images") as bar:
        if not isinstance(model, VGG16):
            model = VGG16(**(model or {}))
        began = time.perf_counter()
        features = Schema(
            shape=(model.feature_count(pool),),
            dtype="float32",
            class_names=schema.class_names,
        )
        with engine_for(model, schema.shape, size, pool if repeats == 1 else 1) as engine:
            job = _Job(stored, engine, normalize, features, repeats, build.folder, bar)
            batch_size = job.batch_size(batch_size)
            splits = {name: job.write(split, batch_size) for name, split in stored.splits.items()}
        about = {**model.about, "precision": model.precision, "size": [height, width], "pool": pool}
        if normalize:
            about |= {"mean": None, "std": None}
        embedding = {"model": "vgg16", **about, "normalize": normalize}
        writer.finish(
            build.folder,
            name=f"{manifest.name}_vgg16",
            recipe={**manifest.recipe, "embedding": embedding},
            schema=features,
            splits=splits,
            client_names=manifest.client_names,
            first_client=manifest.first_client,
        )
        summary = Summary.of(build.folder, storage.as_path(out))
    rate = total / (time.perf_counter() - began)
    speed = f"{rate:,.{0 if rate >= 10 else 2}f} images a second"
    line = f"  {'device':<11} {engine.device}, {model.precision}, {speed}"
    return replace(summary, lines=(*summary.lines, line))


class _Job:
    """Reading, computing and writing each run in threads of their own, a few batches apart."""

    def __init__(
        self,
        stored: StoredDataset,
        engine: Engine,
        normalize: str | None,
        features: Schema,
        repeats: int,
        folder: Path,
        bar: Any,
    ) -> None:
        self._stored, self._engine, self._features = stored, engine, features
        self._repeats, self._folder, self._bar = repeats, folder, bar
        self._scalings = {}
        if normalize == "client":
            self._scalings = dict.fromkeys(stored.splits, ClientScaling(stored.split("train")))
        elif normalize:
            self._scalings = {name: ClientScaling(split) for name, split in stored.splits.items()}

    def batch_size(self, wanted: int | None) -> int:
        largest = max(self._stored.splits.values(), key=lambda split: split.info.rows)
        example = self._inputs(largest, largest.read_between(0, 0, 1))
        return self._engine.batch_size(example, largest.info.rows, wanted)

    def write(self, split: StoredSplit, batch_size: int) -> writer.WrittenSplit:
        sizes = writer.file_sizes(split.client_sizes, self._features).tolist()
        name = f"{self._stored.manifest.name}_vgg16"

        def write_file(numbered: tuple[int, Rows]) -> writer.Written:
            index, rows = numbered
            rows = rows._replace(values=np.repeat(rows.values, self._repeats, axis=1))
            file = writer.file_name(name, split.name, index, len(sizes))
            return writer.write_file(self._folder, file, self._features, rows)

        files = _regrouped(self._embedded(split, batch_size), sizes)
        written = ahead(write_file, enumerate(files), 2)
        whole = reduce(operator.add, written)
        return writer.WrittenSplit([whole], split.client_sizes, split.label_counts)

    def _embedded(self, split: StoredSplit, batch_size: int) -> Iterator[Rows]:
        under_way: deque[Rows] = deque()

        def inputs() -> Iterator[tuple[np.ndarray, ...]]:
            files = split.read_each(range(len(split.info.files)))
            for rows in _regrouped(files, repeat(batch_size)):
                under_way.append(rows)
                yield self._inputs(split, rows)

        for features in self._engine.run(inputs(), batch_size):
            if not np.isfinite(features).all():
                raise FedtfError("A feature is not finite. Try --precision float32 or bfloat16.")
            self._bar.update(len(features))
            yield under_way.popleft()._replace(values=features)

    def _inputs(self, split: StoredSplit, rows: Rows) -> tuple[np.ndarray, ...]:
        schema = self._stored.schema
        pixels = rows.values.reshape(-1, *schema.shape[:2], schema.channels)
        if not self._scalings:
            return (pixels,)
        scaling = self._scalings[split.name].of(rows.clients - self._stored.manifest.first_client)
        return (pixels, *(part.astype(np.float32) for part in scaling))


def _regrouped(parts: Iterable[Rows], sizes: Iterable[int]) -> Iterator[Rows]:
    """The same rows, in groups of `sizes`. The last may be short."""
    source = iter(parts)
    rest: Rows | None = None
    for size in sizes:
        group = []
        while size and (rows := rest or next(source, None)):
            group.append(Rows(*(part[:size] for part in rows)))
            rest = Rows(*(part[size:] for part in rows)) if len(rows.labels) > size else None
            size -= len(group[-1].labels)
        if not group:
            return
        yield Rows(*map(np.concatenate, zip(*group)))
