"""The job's steps as plain functions. Each may run twice, even at once, with the same result."""

import operator
import pickle
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from humanfriendly import format_size

from fedtf.errors import FedtfError
from fedtf.pipelines import partitioners, unify
from fedtf.pipelines.options import recorded
from fedtf.pipelines.partitioners.base import stable_order
from fedtf.pipelines.plan import Plan, Recipe, plan
from fedtf.pipelines.scan import Scanned, Scanner
from fedtf.pipelines.sources.base import rows_per_block
from fedtf.pipelines.sources.files import SourceFile
from fedtf.pipelines.survey import survey
from fedtf.records import storage, writer
from fedtf.records.dataset import offsets
from fedtf.records.layout import layout_of
from fedtf.records.schema import Rows, Schema
from fedtf.terminal import count_of

# Rows are exchanged by bucket: a run of files that one worker writes, and holds at once.
LARGEST_BUCKET = 32 * 2**20


class Digest(NamedTuple):
    id: tuple[int, int]  # the file, and the stretch of it
    sha256: str


class Bucket(NamedTuple):
    split: str
    start: int  # its first position
    files: list[tuple[str, int]]  # names and rows


class Routing(NamedTuple):
    """Where the rows of one block go. Each array has the smallest type that holds it."""

    block: unify.Staged
    positions: np.ndarray  # -1 for an unused row
    labels: np.ndarray
    source_rows: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What the steps after planning share. It is small, and passes through the scratch folder."""

    schema: Schema
    # A row on its way through the exchange: the arrays of `Routing`, and its values.
    entry: np.dtype
    buckets: list[Bucket]
    # The first position of each bucket, and of each client in each split.
    bucket_starts: np.ndarray
    client_starts: dict[str, np.ndarray]


@lru_cache(maxsize=2)
def outline_in(scratch: Path) -> Outline:
    outline: Outline = pickle.loads((scratch / "outline").read_bytes())
    return outline


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Step 1: every piece of the source, and every stretch to take a checksum of."""

    scanner: Scanner
    files: list[SourceFile]

    @property
    def tasks(self) -> np.ndarray:
        parts = [part.pieces for part in self.scanner.source.parts]
        return offsets(parts + [file.stretches for file in self.files])

    def order(self) -> list[int]:
        """The tasks, with each checksum beside the pieces it covers, which are then cached."""
        counts, parts = np.diff(self.tasks), len(self.scanner.source.parts)
        files = [*range(parts), *range(len(self.files))]
        places = [file + np.arange(count) / count for file, count in zip(files, counts)]
        return np.argsort(np.concatenate(places), kind="stable").tolist()

    def __call__(self, task: int) -> Iterator[Scanned | Digest]:
        tasks, parts = self.tasks, len(self.scanner.source.parts)
        group = int(np.searchsorted(tasks, task, "right")) - 1
        index = task - int(tasks[group])
        try:
            if group < parts:
                yield from self.scanner.scan(group, index)
            elif task < tasks[-1]:
                yield Digest((group - parts, index), self.files[group - parts].digest(index))
        except (FedtfError, OSError):
            self.check_unchanged()  # That would be the real cause.
            raise

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()


@dataclass(frozen=True, kw_only=True)
class Planning:
    """Step 2, on one worker."""

    name: str
    reading: Reading
    recipe: Recipe

    def __call__(self, found: Iterable[Scanned | Digest]) -> Iterator[tuple[int, Routing]]:
        self.reading.check_unchanged()
        scanner, by_id = self.reading.scanner, {item.id: item for item in found}
        in_order = [by_id[key] for key in sorted(by_id)]
        blocks = [item for item in in_order if isinstance(item, Scanned)]
        planned = plan(unify.pool_of(blocks, scanner.source, scanner.values), self.recipe)
        schema = unify.schema_of(blocks, scanner.source, scanner.values, planned.pool)
        staged = unify.staged_blocks(blocks, schema)
        spans = [slice(*ends) for ends in pairwise(offsets([len(b.labels) for b in blocks]))]
        notes = [*scanner.source.notes, *_dropped_rows(blocks)]

        has_gaps = any(block.gaps for block in blocks)
        if has_gaps or (schema.categories and len(planned.client_sizes) > 1):
            values = (
                block.reader(scanner.scratch, schema.size, schema.dtype)(
                    np.arange(s.stop - s.start)
                )
                for block, s in zip(staged, spans)
            )
            learnt = survey(zip(values, (planned.splits[s] for s in spans)), schema, has_gaps)
            staged = [
                replace(s, fills=learnt.fills) if b.gaps else s for s, b in zip(staged, blocks)
            ]
            schema = replace(schema, fills=tuple(learnt.fills.tolist()) if has_gaps else None)
            notes += learnt.notes

        wholes = list(map(_shrunk, (planned.positions, planned.pool.labels, planned.pool.rows)))
        outline = _outline(self.name, planned, schema, [whole.dtype for whole in wholes])
        _check_room(scanner.scratch, planned, schema)
        recipe = self._recipe([item for item in in_order if isinstance(item, Digest)], notes)
        ending = (recipe, planned.client_names, planned.client_sizes, planned.label_counts)
        for name, content in (("outline", outline), ("ending", ending)):
            storage.replace(scanner.scratch / name, pickle.dumps(content))
        for index, (block, span) in enumerate(zip(staged, spans)):
            yield index, Routing(block, *(whole[span] for whole in wholes))

    def _recipe(self, digests: list[Digest], notes: list[str]) -> dict[str, Any]:
        """How the dataset was made. It holds no path or time, so that it is the same anywhere."""
        sources: list[dict[str, Any]] = [
            {"name": file.basename, "bytes": file.size, "sha256": []} for file in self.reading.files
        ]
        for digest in digests:
            sources[digest.id[0]]["sha256"].append(digest.sha256)
        given = vars(self.recipe.selection) | vars(self.reading.scanner.values)
        return {
            "dataset": self.name,
            "sources": sources,
            "partition": partitioners.describe(self.recipe.partitioner),
            "seed": int(self.recipe.seed),
            "options": {key: option for key, value in given.items() if (option := recorded(value))},
            "notes": notes,
        }


def _dropped_rows(blocks: list[Scanned]) -> Iterator[str]:
    for split in dict.fromkeys(block.split for block in blocks):
        dropped = sum(b.data_rows - len(b.labels) for b in blocks if b.split == split)
        if dropped:
            yield f"Dropped {count_of(dropped, split + ' row')} with missing values."


def _output_bytes(planned: Plan, schema: Schema) -> int:
    rows = sum(int(sizes.sum()) for sizes in planned.client_sizes.values())
    return rows * layout_of(schema).record_bytes


def _check_room(scratch: Path, planned: Plan, schema: Schema) -> None:
    needed = _output_bytes(planned, schema)
    if not storage.is_remote(scratch) and needed > (free := shutil.disk_usage(scratch).free):
        raise FedtfError(
            f"Rows of {schema.size:,} values make a dataset of {format_size(needed)}, and the disk "
            f"has {format_size(free)} free."
        )


def _outline(name: str, planned: Plan, schema: Schema, types: list[np.dtype]) -> Outline:
    bucket_bytes = min(max(_output_bytes(planned, schema) // 16, 2**22), LARGEST_BUCKET)
    most_rows = bucket_bytes // layout_of(schema).record_bytes
    buckets: list[Bucket] = []
    position, client_starts = 0, {}
    for split, client_sizes in planned.client_sizes.items():
        client_starts[split] = position + offsets(client_sizes)
        sizes = writer.file_sizes(client_sizes, schema).tolist()
        for index, rows in enumerate(sizes):
            if index == 0 or position + rows - buckets[-1].start > most_rows:
                buckets.append(Bucket(split, position, []))
            buckets[-1].files.append((writer.file_name(name, split, index, len(sizes)), rows))
            position += rows
    fields = [*zip(Routing._fields[1:], types), ("values", schema.dtype, (schema.size,))]
    return Outline(
        schema=schema,
        entry=np.dtype(fields),
        buckets=buckets,
        bucket_starts=np.array([bucket.start for bucket in buckets]),
        client_starts=client_starts,
    )


def _shrunk(numbers: np.ndarray) -> np.ndarray:
    is_float = numbers.dtype.kind == "f"
    return numbers if is_float else numbers.astype(np.min_scalar_type(-1 - int(numbers.max())))


def route(scratch: Path, routing: Routing) -> Iterator[tuple[int, np.ndarray]]:
    """Step 3: a block's rows as bytes, by bucket."""
    outline = outline_in(scratch)
    read = routing.block.reader(scratch, outline.schema.size, outline.schema.dtype)
    used = np.flatnonzero(routing.positions >= 0)
    buckets = np.searchsorted(outline.bucket_starts, routing.positions[used], "right") - 1
    order = stable_order(buckets)
    # Sparse rows can be far wider than they were staged.
    step = 4 * rows_per_block(outline.entry.itemsize)
    for part in np.split(order, range(step, len(order), step)) if len(order) else ():
        picks, entries = used[part], np.empty(len(part), outline.entry)
        for field in Routing._fields[1:]:
            entries[field] = getattr(routing, field)[picks]
        entries["values"] = read(picks)
        cuts = np.flatnonzero(np.diff(buckets[part], prepend=-1, append=-1)).tolist()
        for start, stop in pairwise(cuts):
            yield int(buckets[part[start]]), entries[start:stop].view(np.uint8)


def write(scratch: Path, folder: Path, index: int, content: bytes) -> tuple[int, writer.Written]:
    """Step 4: one bucket's files, from its rows in any order, each there at least once."""
    outline = outline_in(scratch)
    bucket, schema = outline.buckets[index], outline.schema
    entries = np.frombuffer(content, outline.entry, len(content) // outline.entry.itemsize)
    ends = offsets([rows for _, rows in bucket.files])
    order = np.full(ends[-1], -1)
    order[entries["positions"].astype(np.int64) - bucket.start] = np.arange(len(entries))
    if (order < 0).any():
        raise FedtfError(
            f"The runner lost rows on their way to {bucket.files[0][0]}. Run it again."
        )

    def file(name: str, picks: np.ndarray) -> writer.Written:
        own = (
            entries.view(np.uint8)
            .reshape(len(entries), -1)
            .take(picks, 0)
            .view(entries.dtype)[:, 0]
        )
        clients = np.searchsorted(outline.client_starts[bucket.split], own["positions"], "right")
        rows = Rows(own["values"], own["labels"], clients - 1, own["source_rows"])
        return writer.write_file(folder, name, schema, rows)

    files = (file(name, own) for (name, _), own in zip(bucket.files, np.split(order, ends[1:-1])))
    return index, reduce(operator.add, files)


def finish(
    scratch: Path, folder: Path, name: str, written: Iterable[tuple[int, writer.Written]]
) -> None:
    """The last step, on one worker: the manifest."""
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
