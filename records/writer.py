"""Writes a dataset: first its record files, in any order and anywhere, then what describes them."""

import io
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from fedtf.records import storage, tfds_metadata
from fedtf.records.dataset import array_file, offsets
from fedtf.records.layout import layout_of
from fedtf.records.manifest import FileEntry, Manifest, Split
from fedtf.records.moments import Moments
from fedtf.records.schema import SPLITS, Rows, Schema

SMALLEST_FILE, LARGEST_FILE = 2**20, 16 * 2**20
MOST_CLIENTS_APART = 1000


@dataclass(frozen=True)
class Written:
    """One or more consecutive files of a split."""

    entries: tuple[FileEntry, ...]
    moments: Moments

    def __add__(self, other: Written) -> Written:
        return Written(self.entries + other.entries, self.moments + other.moments)


@dataclass(frozen=True)
class WrittenSplit:
    files: Sequence[Written]  # in order
    client_sizes: np.ndarray
    label_counts: np.ndarray


def file_sizes(client_sizes: np.ndarray, schema: Schema) -> np.ndarray:
    """How many rows each of a split's files holds."""
    record_bytes = layout_of(schema).record_bytes
    total = int(client_sizes.sum())
    target = min(max(total * record_bytes // 1000, SMALLEST_FILE), LARGEST_FILE)
    most_rows = max(1, LARGEST_FILE // record_bytes)
    sizes: list[int] = []
    for rows in client_sizes.tolist() if len(client_sizes) <= MOST_CLIENTS_APART else [total]:
        files = min(rows, max(rows * record_bytes // target, -(-rows // most_rows)))
        sizes += [(rows + file) // files for file in range(files)]
    return np.array(sizes, np.int64)


def file_name(dataset: str, split: str, index: int, files: int) -> str:
    digits = max(5, len(str(files)))
    return f"{dataset}-{split}.tfrecord-{index:0{digits}}-of-{files:0{digits}}"


def write_file(folder: Path, name: str, schema: Schema, rows: Rows) -> Written:
    return write_files(folder, [(name, len(rows.labels))], schema, rows)


def write_files(
    folder: Path, files: Sequence[tuple[str, int]], schema: Schema, rows: Rows
) -> Written:
    """Consecutive files, given their names and sizes. Small ones are quicker made together."""
    records, starts = layout_of(schema).encode(rows), offsets([size for _, size in files]).tolist()

    def written(place: int) -> FileEntry:
        content = records[starts[place] : starts[place + 1]].reshape(-1)
        storage.write(folder / files[place][0], content)
        return FileEntry(*files[place], storage.checksum(content))

    entries = storage.each(folder, written, range(len(files)))
    return Written(tuple(entries), Moments.of(rows.values, schema.channels))


def finish(
    folder: Path,
    *,
    name: str,
    recipe: dict[str, Any],
    schema: Schema,
    splits: dict[str, WrittenSplit],
    client_names: list[str] | None = None,
    first_client: int = 0,
    pooled: dict[str, list[float]] | None = None,
) -> Manifest:
    """Writes the side files and, last of all, the manifest. Splits with no rows are left out."""
    described = {s: _describe(splits[s], schema) for s in SPLITS if s in splits and splits[s].files}
    side_files = tfds_metadata.files(name, schema, described)
    for split in described:
        side_files[array_file(split, "client_sizes")] = _npy(splits[split].client_sizes)
        side_files[array_file(split, "label_counts")] = _npy(splits[split].label_counts)
    storage.each(folder, lambda file: storage.write(folder / file, side_files[file]), side_files)
    manifest = Manifest(
        name=name,
        recipe=recipe,
        schema=schema,
        first_client=first_client,
        num_clients=len(next(iter(splits.values())).client_sizes),
        client_names=client_names,
        pooled=pooled or {"mean": described["train"].mean, "std": described["train"].std},
        splits=described,
        side_files={file: storage.checksum(content) for file, content in side_files.items()},
    )
    manifest.write(folder)
    return manifest


def _describe(split: WrittenSplit, schema: Schema) -> Split:
    moments = reduce(operator.add, (written.moments for written in split.files))
    return Split(
        rows=int(split.client_sizes.sum()),
        files=[entry for written in split.files for entry in written.entries],
        mean=(moments.mean / schema.unit).tolist(),
        std=(moments.std / schema.unit).tolist(),
        min=moments.low.tolist(),
        max=moments.high.tolist(),
    )


def _npy(counts: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, counts.astype(np.min_scalar_type(counts.max(initial=0))), allow_pickle=False)
    return buffer.getvalue()
