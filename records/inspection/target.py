"""Tells a dataset from a collection of other people's files."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedtf.errors import FedtfError
from fedtf.records import storage
from fedtf.records.dataset import StoredDataset, array_file
from fedtf.records.manifest import is_ours
from fedtf.records.schema import SPLITS
from fedtf.records.stream import RecordFile

# Spark's markers, indexes, checksums, notes, and the pictures that records are made from.
_OTHER_FILES = r"^_|\.(json|txt|md|pbtxt|csv|idx|(tf)?index|crc|md5|sha\d+|png|jpe?g|xml)$"
_RECORD_FILES = r"tfrec|\.tfr\b|\.record|\d-of-\d|^part-"


def open_target(locations: Sequence[str]) -> StoredDataset | list[RecordFile]:
    """One dataset, or any number of files."""
    datasets, files = open_targets(locations)
    if datasets and (files or len(datasets) > 1):
        raise FedtfError(f"{datasets[0].folder} is a dataset. Give it by itself.")
    return datasets[0] if datasets else files


def open_targets(locations: Sequence[str]) -> tuple[list[StoredDataset], list[RecordFile]]:
    given = (storage.as_path("/dev/stdin" if at == "-" else at) for at in locations)
    paths = list(dict.fromkeys(path for pattern in given for path in _expanded(pattern)))
    datasets = {path: StoredDataset(path) for path in paths if _is_dataset(path)}
    files = [file for path in paths if path not in datasets for file in _record_files(path)]
    return list(datasets.values()), list(map(RecordFile, dict.fromkeys(files)))


def _expanded(path: Path) -> list[Path]:
    """A quoted glob of datasets means what it would if the shell had expanded it."""
    if path.exists():
        return [path]
    from fedtf.records.listing import in_natural_order, matches  # See `_record_files`.

    is_file = matches(path)
    found = {name: storage.as_path(name) for name in in_natural_order(is_file)}
    has_datasets = any(_is_dataset(found[name]) for name in found if not is_file[name])
    return list(found.values()) if has_datasets and "**" not in str(path) else [path]


def _is_dataset(path: Path) -> bool:
    # One whose manifest is lost or damaged must not pass for sound loose files.
    return path.is_dir() and (
        is_ours(path) or any((path / array_file(s, "client_sizes")).exists() for s in SPLITS)
    )


def _record_files(path: Path) -> list[Path]:
    from fedtf.records.listing import files_at  # Slow to import, and datasets do not need it.

    files = [path] if storage.is_pipe(path) else list(map(storage.as_path, files_at(path)))
    if not path.is_dir():
        return files
    files = [file for file in files if not re.search(_OTHER_FILES, file.name, re.I)] or files
    named = {file for file in files if re.search(_RECORD_FILES, file.name, re.I)}
    return [file for file in files if not named or file in named or _starts_with_a_record(file)]


def _starts_with_a_record(path: Path) -> bool:
    try:
        return next(iter(RecordFile(path)), None) is not None
    except FedtfError, OSError:
        return False
