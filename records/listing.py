"""Which files a path means: a file, a folder or a glob, here or on an object store."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

import fsspec

from fedtf.errors import FedtfError
from fedtf.records import storage


def files_at(location: storage.Location) -> list[str]:
    """In natural order, and without a folder's hidden files."""
    path = storage.as_path(location)
    store, pattern = fsspec.url_to_fs(str(path))
    store.invalidate_cache()
    if path.is_file():
        return [str(path)]
    if path.is_dir():
        root = pattern.rstrip("/")
        found = store.find(root, detail=True).items()
        # A link is listed with a type of its own.
        inner = [
            p[len(root) + 1 :] for p, info in found if info["type"] == "file" or store.isfile(p)
        ]
        names = [str(path / name) for name in inner if not is_hidden(name)]
    else:
        matches = filter(store.isfile, store.glob(pattern))
        names = [store.unstrip_protocol(m) if storage.is_remote(path) else m for m in matches]
    if not names:
        raise FedtfError(f"{path} {'is empty' if path.is_dir() else 'does not exist'}.")
    return in_natural_order(names)


def is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX", "~$")) for part in PurePosixPath(name).parts)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """part-2 comes before part-10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
