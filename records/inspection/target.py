"""Tells a dataset from a collection of other people's files."""

import re

from fedtf.records import storage
from fedtf.records.dataset import StoredDataset, array_file
from fedtf.records.manifest import is_ours
from fedtf.records.schema import SPLITS
from fedtf.records.stream import RecordFile


def open_target(location: storage.Location) -> StoredDataset | list[RecordFile]:
    path = storage.as_path(location)
    # A dataset whose manifest is lost or damaged must not pass for sound loose files.
    is_folder = path.is_dir()
    if is_folder and (
        is_ours(path) or any((path / array_file(s, "client_sizes")).exists() for s in SPLITS)
    ):
        return StoredDataset(path)
    from fedtf.records.listing import files_at  # Slow to import, and datasets do not need it.

    files = [storage.as_path(name) for name in files_at(path)]
    if is_folder:
        files = [f for f in files if not re.search(r"\.(json|txt|md|pbtxt|csv)$", f.name)] or files
        files = [f for f in files if re.search(r"tfrec|\.tfr\b|\.record", f.name, re.I)] or files
    return [RecordFile(file) for file in files]
