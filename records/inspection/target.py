"""Tells a dataset from a collection of other people's files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedtf.errors import FedtfError
from fedtf.records import storage
from fedtf.records.dataset import StoredDataset, array_file
from fedtf.records.manifest import is_ours
from fedtf.records.schema import SPLITS
from fedtf.records.stream import RecordFile

# Spark's markers, indexes, checksums, notes, and the pictures and scripts that make records.
_OTHER_FILES = (
    r"^_(?!.*\.tfrec)|\.(json|txt|md|pbtxt|csv|idx|(tf)?index|crc|md5|sha\d+|png|jpe?g|xml"
    r"|py|ipynb|sh)$"
)
_RECORD_FILES = r"tfrec|\.tfr\b|\.record|\d-of-\d|^part-"


class Targets(NamedTuple):
    datasets: list[Path]
    files: list[RecordFile]
    is_one_named_file: bool


def open_target(locations: Sequence[str]) -> StoredDataset | list[RecordFile]:
    """One dataset, or any number of files."""
    datasets, files, _ = open_targets(locations)
    if datasets and (files or len(datasets) > 1):
        raise FedtfError(f"{datasets[0]} is a dataset. Give it by itself.")
    return StoredDataset(datasets[0]) if datasets else files


def open_targets(locations: Sequence[str]) -> Targets:
    given = (storage.as_path("/dev/stdin" if at == "-" else at) for at in locations)
    paths = list(dict.fromkeys(path for pattern in given for path in _expanded(pattern)))
    found = dict.fromkeys(target for path in paths for target in _targets_at(path))
    datasets = [path for path, is_dataset in found if is_dataset]
    files = [path for path, is_dataset in found if not is_dataset]
    return Targets(datasets, list(map(RecordFile, files)), len(files) == 1 and files[0] in paths)


def _targets_at(path: Path) -> list[tuple[Path, bool]]:
    """Each with whether it is a dataset, as those are in a folder of datasets."""
    if _is_dataset(path):
        return [(path, True)]
    from fedtf.records.listing import files_at  # Slow to import, and datasets do not need it.

    files = [path] if storage.is_pipe(path) else list(map(storage.as_path, files_at(path)))
    if not path.is_dir():
        return [(file, False) for file in files]
    inner = dict.fromkeys(filter(_is_dataset, dict.fromkeys(file.parent for file in files)))
    loose = [file for file in files if file.parent not in inner]
    loose = _record_files(loose, may_be_none=bool(inner))
    return [(folder, True) for folder in inner] + [(file, False) for file in loose]


def _expanded(path: Path) -> list[Path]:
    """A quoted glob of datasets means what it would if the shell had expanded it."""
    if path.exists():
        return [path]
    from fedtf.records.listing import in_natural_order, matches  # See `_targets_at`.

    is_file = matches(path)
    found = {name: storage.as_path(name) for name in in_natural_order(is_file)}
    has_datasets = any(_is_dataset(found[name]) for name in found if not is_file[name])
    return list(found.values()) if has_datasets and "**" not in str(path) else [path]


def _is_dataset(path: Path) -> bool:
    # One whose manifest is lost or damaged must not pass for sound loose files.
    return path.is_dir() and (
        is_ours(path) or any((path / array_file(s, "client_sizes")).exists() for s in SPLITS)
    )


def _record_files(files: list[Path], may_be_none: bool) -> list[Path]:
    """Those of a folder's files. Unless there `may_be_none`, the likeliest show what is wrong."""
    likely = [file for file in files if not re.search(_OTHER_FILES, file.name, re.I)]
    named = {file for file in likely if re.search(_RECORD_FILES, file.name, re.I)}
    if not (named or may_be_none):
        return likely or files
    return [file for file in likely if file in named or _starts_with_a_record(file)]


def _starts_with_a_record(path: Path) -> bool:
    """Sound or not. Much text starts as zlib does, so a fault in that proves nothing."""
    file = RecordFile(path)
    try:
        return next(iter(file), None) is not None
    except FedtfError as error:
        return file.compression != "zlib" and "not a TFRecord" not in str(error)
    except OSError:
        return False
