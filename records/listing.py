"""Which files a path means: a file, a folder or a glob, here or on an object store."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from fedtf.errors import FedtfError
from fedtf.records import storage


def files_at(location: storage.Location) -> list[str]:
    """In natural order, and without hidden files unless they are named."""
    path = storage.as_path(location)
    store, pattern = fsspec.url_to_fs(str(path))
    store.invalidate_cache()
    if path.is_file():
        return [str(path)]
    if path.is_dir():
        names = [str(path / name) for name in _inside(path, store, pattern) if not is_hidden(name)]
    elif path.exists():
        raise FedtfError(f"{path} is a pipe or a device. Save its content as a file.")
    else:
        named = _hidden_parts(pattern)
        names = [name for name in _matches(path, store, pattern) if _hidden_parts(name) <= named]
    if not names:
        raise FedtfError(f"{path} {'is empty' if path.is_dir() else 'does not exist'}.")
    return in_natural_order(names)


def _inside(folder: Path, store: Any, key: str) -> list[str]:
    if not storage.is_remote(folder):
        return [str(file.relative_to(folder)) for file in _local_files(folder, [folder.resolve()])]
    found, root = store.find(key, detail=True), key.rstrip("/")
    return [name[len(root) + 1 :] for name in found if found[name]["type"] == "file"]


def _matches(path: Path, store: Any, pattern: str) -> Iterator[str]:
    if not storage.is_remote(path):  # fsspec's own glob would not follow links.
        return filter(_is_file, glob.glob(pattern, recursive=True))
    return map(store.unstrip_protocol, filter(store.isfile, store.glob(pattern)))


def _local_files(folder: Path, walked: list[Path]) -> Iterator[Path]:
    """Follows links to folders, except one that leads back up, or into what has been `walked`."""
    for entry in sorted(folder.glob("[!.]*")):
        if _is_file(entry):
            yield entry
        elif entry.is_dir():
            if entry.is_symlink():
                to = entry.resolve()
                if folder.resolve().is_relative_to(to) or any(_shows(w, to) for w in walked):
                    continue
                walked.append(to)
            yield from _local_files(entry, walked)


def _is_file(path: str | Path) -> bool:
    """A broken link counts, as a file that is missing."""
    return os.path.isfile(path) or not os.path.exists(path)


def _shows(folder: Path, path: Path) -> bool:
    return path.is_relative_to(folder) and not is_hidden(str(path.relative_to(folder)))


def is_hidden(name: str) -> bool:
    return _hidden_parts(name) > 0


def _hidden_parts(name: str) -> int:
    return sum(part.startswith((".", "__MACOSX", "~$")) for part in PurePosixPath(name).parts)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """part-2 comes before part-10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
