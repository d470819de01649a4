"""Step 3: brings each row to the bucket of files that it belongs in."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedtf.pipelines.partitioners.base import stable_order
from fedtf.pipelines.sources.base import batched_by_size, rows_per_block
from fedtf.pipelines.steps.outline import Routing, outline_in
from fedtf.pipelines.steps.scan import staged_path

_BATCH_BYTES = 2**20
_spilling = [threading.Lock() for _ in range(64)]  # Buckets share them.


def in_batches(routings: Iterable[Routing], entry_bytes: int) -> Iterator[list[Routing]]:
    """Small blocks travel together, or each would open every bucket's file for a few rows."""
    return batched_by_size(((r, len(r.positions) * entry_bytes) for r in routings), _BATCH_BYTES)


def route(scratch: Path, _: int, batches: Iterable[list[Routing]]) -> Iterator[tuple[int, bytes]]:
    """For a cluster, whose `GroupByKey` does the moving."""
    for bucket, parts in _collected(scratch, next(iter(batches))):
        yield bucket, b"".join(parts)


def spill(scratch: Path, _: int, batches: Iterable[list[Routing]]) -> Iterator[tuple[int, None]]:
    """For one machine, whose engine would hold all that passes a `GroupByKey` in memory."""
    batch = next(iter(batches))
    staged = [staged_path(scratch, routing.block.id) for routing in batch]
    try:
        for bucket, parts in _collected(scratch, batch):
            with _spilling[bucket % len(_spilling)], spill_file(scratch, bucket).open("ab") as file:
                file.write(parts[0] if len(parts) == 1 else b"".join(parts))
    except FileNotFoundError:
        # Another attempt has done it all. If not, writing finds that rows were lost.
        if staged[0].exists():
            raise
    for path in staged:
        path.unlink(missing_ok=True)  # At once, so that its pages serve the next block's.
    yield 0, None


def list_spilled(scratch: Path, *_: object) -> Iterator[tuple[int, None]]:
    for bucket in range(len(outline_in(scratch).buckets)):
        yield bucket, None


def spill_file(scratch: Path, bucket: int) -> Path:
    return scratch / f"bucket-{bucket}"


def _collected(scratch: Path, batch: list[Routing]) -> Iterator[tuple[int, list[memoryview]]]:
    """Only a batch's last block can be large, so it alone is not held whole."""
    held: dict[int, list[memoryview]] = defaultdict(list)
    for routing in batch[:-1]:
        for bucket, entries in _by_bucket(scratch, routing):
            held[bucket].append(entries.data)
    for bucket, entries in _by_bucket(scratch, batch[-1]):
        yield bucket, [*held.pop(bucket, ()), entries.data]
    yield from held.items()


def _by_bucket(scratch: Path, routing: Routing) -> Iterator[tuple[int, np.ndarray]]:
    """A block's rows as bytes, by bucket."""
    outline = outline_in(scratch)
    staged = routing.block.read(scratch)
    used = np.flatnonzero(routing.positions >= 0)
    buckets = np.searchsorted(outline.bucket_starts, routing.positions[used], "right") - 1
    order = stable_order(buckets)
    # Sparse rows can be far wider than they were staged.
    step = 4 * rows_per_block(outline.entry.itemsize)
    for part in np.split(order, range(step, len(order), step)) if len(order) else ():
        picks, entries = used[part], np.empty(len(part), outline.entry)
        for field in Routing._fields[1:]:
            entries[field] = getattr(routing, field)[picks]
        entries["values"] = routing.block.finished(staged.take(picks, 0), outline.schema)
        cuts = np.flatnonzero(np.diff(buckets[part], prepend=-1, append=-1)).tolist()
        for start, stop in pairwise(cuts):
            yield int(buckets[part[start]]), entries[start:stop].view(np.uint8)
