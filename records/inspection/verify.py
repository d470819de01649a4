"""Checks every record's CRCs and, for a dataset, everything that its manifest says."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.records import framing, storage
from fedtf.records.dataset import StoredDataset, StoredSplit, missing
from fedtf.records.inspection.target import Targets
from fedtf.records.manifest import FileEntry
from fedtf.records.stream import RecordFile
from fedtf.terminal import progress
from fedtf.threads import ahead


@dataclass
class Verdict:
    files: int = 0
    records: int = 0
    problems: list[str] = field(default_factory=list)
    # A writer may leave a shard empty, and so may a copy that failed.
    empty: list[str] = field(default_factory=list)


def verify(targets: Targets) -> Verdict:
    verdicts = list(map(_verify_dataset, targets.datasets))
    if targets.files:
        verdicts.append(_verify_files(targets.files))
        if not targets.is_one_named_file:
            verdicts[-1].problems += _missing_shards([file.path for file in targets.files])
    return Verdict(
        sum(verdict.files for verdict in verdicts),
        sum(verdict.records for verdict in verdicts),
        [problem for verdict in verdicts for problem in verdict.problems],
        [name for verdict in verdicts for name in verdict.empty],
    )


def _verify_files(files: list[RecordFile]) -> Verdict:
    verdict = Verdict(len(files))
    with progress("Verify", sum(file.size or 0 for file in files), "B") as bar:
        for file in files:
            try:
                records = sum(map(len, file.batches(bar.update)))
                verdict.records += records
                verdict.empty += [] if records else [str(file.path)]
            except (FedtfError, OSError) as error:
                verdict.problems.append(str(error))
    return verdict


def _missing_shards(paths: list[Path]) -> Iterator[str]:
    """Asks the folders, since a glob may leave shards out on purpose."""
    for folder, own in groupby(sorted(paths, key=lambda p: str(p.parent)), lambda p: p.parent):
        wanted = _shard_counts(own)
        present = _shard_counts(folder.iterdir()) if wanted else wanted
        for series in wanted:
            start, total, end = series
            if present[series] < int(total):
                name = folder / f"{start}*-of-{total}{end}"
                yield f"{name}: only {present[series]:,} of these {int(total):,} files are there."


def _shard_counts(paths: Iterable[Path]) -> Counter[tuple[str, ...]]:
    """How many files each series such as `train-00000-of-00008` has."""
    matches = (re.fullmatch(r"(.*?)\d+-of-(\d+)(\..*|)", path.name) for path in paths)
    return Counter(match.groups() for match in matches if match)


def _verify_dataset(folder: Path) -> Verdict:
    try:
        stored = StoredDataset(folder)
    except FedtfError as error:
        return Verdict(1, problems=[str(error)])
    manifest = stored.manifest
    records = {file.name: file.rows for split in manifest.splits.values() for file in split.files}
    verdict = Verdict(len(records), sum(records.values()))
    for name, checksum in manifest.side_files.items():
        try:
            stored.read_checked(name, checksum)
        except FedtfError as error:
            verdict.problems.append(str(error))
    can_count = not verdict.problems
    with progress("Verify", verdict.records, " rows") as bar:
        for split in stored.splits.values():
            verdict.problems += _split_problems(split, can_count, bar)
    listed = manifest.file_names()
    for path in sorted(stored.folder.iterdir()):
        if path.name not in listed and not path.name.startswith("."):
            verdict.problems.append(f"{path} is stray: the manifest does not list it.")
    return verdict


def _split_problems(split: StoredSplit, can_count: bool, bar: Any) -> Iterator[str]:
    stored = split.dataset
    counts = np.zeros_like(split.label_counts) if can_count else np.zeros(0)
    contents = ahead(partial(_sound_content, stored), split.info.files, split.files_at_once)
    for index, (file, content) in enumerate(zip(split.info.files, contents)):
        path = stored.folder / file.name
        bar.update(file.rows)
        if content is None:
            yield _diagnosis(path, file.rows, stored.layout.record_bytes)
            can_count = False
        elif can_count:
            rows = stored.layout.decode(content)
            positions = np.arange(*split.file_starts[index : index + 2])
            owners = np.searchsorted(split.client_starts, positions, "right") - 1
            strange = (owners + stored.manifest.first_client != rows.clients) | (
                (rows.labels >= counts.shape[1]) & bool(counts.size)
            )
            if strange.any():
                yield f"{path}, record {strange.argmax():,}: not the client or class it should be."
                can_count = False
            elif counts.size:
                np.add.at(counts, (owners, rows.labels), 1)
    totals = {split.info.rows, int(split.file_starts[-1])}
    if can_count and (totals != {split.client_starts[-1]} or (counts != split.label_counts).any()):
        yield f"{stored.folder}: the {split.name} split's counts differ from the manifest's."


def _sound_content(stored: StoredDataset, file: FileEntry) -> bytes | None:
    try:
        content = stored.read_checked(
            file.name, file.checksum, file.rows * stored.layout.record_bytes
        )
    except FedtfError:
        return None
    framed = np.frombuffer(content, np.uint8).reshape(file.rows, -1)
    heads, feet = framed[:, : framing.HEADER_BYTES], framed[:, -framing.FOOTER_BYTES :]
    has_heads = (heads == stored.layout.template[: framing.HEADER_BYTES]).all()
    return content if has_heads and (framing.footers(framed) == feet).all() else None


def _diagnosis(path: Path, rows: int, record_bytes: int) -> str:
    """Where a file that fails its checksum goes wrong, and how."""
    try:
        found = sum(map(len, RecordFile(path).batches()))
    except FileNotFoundError:
        return str(missing(path))
    except FedtfError as error:
        if "not a TFRecord" not in str(error):
            return str(error)
        cause = "cut" if storage.size_of(path) < framing.HEADER_BYTES else "changed"
        return f"{path}, record 0 at byte 0: {cause}: the first header is not sound."
    if found < rows:
        place = f"record {found:,} at byte {found * record_bytes:,}"
        return f"{path}, {place}: cut: the manifest lists {rows:,} records."
    return f"{path}: changed: its {found:,} records are sound, but not those that were written."
