"""Step 4: each bucket's files, and then on one worker the manifest."""

import operator
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.steps.exchange import spill_file
from fedtf.pipelines.steps.outline import Outline, outline_in
from fedtf.records import storage, writer
from fedtf.records.dataset import offsets
from fedtf.records.layout import layout_of
from fedtf.records.schema import Rows

Written = tuple[int, writer.Written]
# Files that begin within one such stretch of a bucket are encoded together.
_RUN_BYTES = 2 * 2**20


def write(
    scratch: Path, folder: Path, index: int, parts: Iterable[bytes]
) -> Iterator[tuple[int, Written]]:
    """One bucket's files, from its rows in any order, each there at least once."""
    outline, content = outline_in(scratch), b"".join(parts)
    bucket = outline.buckets[index]
    entries = np.frombuffer(content, outline.entry, len(content) // outline.entry.itemsize)
    order = np.full(sum(rows for _, rows in bucket.files), -1)
    order[entries["positions"].astype(np.int64) - bucket.start] = np.arange(len(entries))
    if (order < 0).any():
        raise FedtfError(
            f"The runner lost rows on their way to {bucket.files[0][0]}. Run it again."
        )

    def rows(span: slice) -> tuple[np.ndarray, ...]:
        # As bytes, since NumPy would copy a structured array field by field.
        raw: np.ndarray = entries.view(np.uint8).reshape(len(entries), -1).take(order[span], 0)
        own = raw.view(entries.dtype)[:, 0]
        return own["values"], own["labels"], own["source_rows"]

    return write_bucket(outline, folder, index, rows)


def write_bucket(
    outline: Outline, folder: Path, index: int, rows: Callable[[slice], tuple[np.ndarray, ...]]
) -> Iterator[tuple[int, Written]]:
    """`rows` gives the values, labels and source rows of a span of the bucket."""
    bucket = outline.buckets[index]
    ends = offsets([size for _, size in bucket.files])
    positions = bucket.start + np.arange(ends[-1])
    clients = np.searchsorted(outline.client_starts[bucket.split], positions, "right") - 1
    runs = ends[:-1] * layout_of(outline.schema).record_bytes // _RUN_BYTES

    def write_run(run: tuple[int, int]) -> writer.Written:
        first, stop = run
        span = slice(ends[first], ends[stop])
        values, labels, source_rows = rows(span)
        own = Rows(values, labels, clients[span], source_rows)
        return writer.write_files(folder, bucket.files[first:stop], outline.schema, own)

    cuts = np.flatnonzero(np.diff(runs, prepend=-1, append=-1)).tolist()
    written = storage.each(folder, write_run, pairwise(cuts))
    yield 0, (index, reduce(operator.add, written))


def write_spilled(
    scratch: Path, folder: Path, index: int, _: object
) -> Iterator[tuple[int, Written]]:
    return write(scratch, folder, index, [spill_file(scratch, index).read_bytes()])


def finish(
    scratch: Path, folder: Path, name: str, _: int, written: Iterable[Written]
) -> Iterator[tuple[int, None]]:
    outline, by_bucket = outline_in(scratch), dict(written)
    recipe, client_names, sizes, label_counts = pickle.loads((scratch / "ending").read_bytes())
    splits = {
        split: writer.WrittenSplit(
            [by_bucket[n] for n, bucket in enumerate(outline.buckets) if bucket.split == split],
            sizes[split],
            label_counts[split],
        )
        for split in sizes
    }
    writer.finish(
        folder,
        name=name,
        recipe=recipe,
        schema=outline.schema,
        splits=splits,
        client_names=client_names,
    )
    yield 0, None
