"""Which files a path means: a file, a folder or a glob, here or on an object store."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import fsspec

from fedtf.errors import FedtfError
from fedtf.records import storage


def files_at(location: storage.Location) -> list[str]:
    """In natural order, and without hidden files unless they are named."""
    path = storage.as_path(location)
    fsspec.url_to_fs(str(path))[0].invalidate_cache()
    if path.is_file():
        return [str(path)]
    if path.is_dir():
        names = _files_in(path)
    elif path.exists():
        raise FedtfError(f"{path} is a pipe or a device. Save its content as a file.")
    else:
        names = _files_matching(path)
    if not names:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # `exists` is false also where we may not look.
        raise FedtfError(f"{path} {'is empty' if path.is_dir() else 'does not exist'}.")
    return in_natural_order(names)


def _files_in(folder: Path) -> list[str]:
    if not storage.is_remote(folder):
        return list(map(str, _local_files(folder, [folder.resolve()])))
    store, key = fsspec.url_to_fs(str(folder))
    found, root = store.find(key, detail=True), key.rstrip("/")
    names = [name[len(root) + 1 :] for name in found if found[name]["type"] == "file"]
    return [str(folder / name) for name in names if not is_hidden(name)]


def matches(path: Path) -> dict[str, bool]:
    """What a glob names, and whether each is a file."""
    store, pattern = fsspec.url_to_fs(str(path))
    if storage.is_remote(path):
        is_file = {store.unstrip_protocol(n): store.isfile(n) for n in store.glob(pattern)}
    else:  # fsspec's own glob would not follow links.
        is_file = {name: _is_file(name) for name in glob.glob(pattern, recursive=True)}
    return {n: is_file[n] for n in is_file if _hidden_parts(n) <= _hidden_parts(pattern)}


def _files_matching(path: Path) -> list[str]:
    """A glob's files, or those of its folders."""
    is_file = matches(path)
    files = {name for name in is_file if is_file[name]}
    folders = (storage.as_path(name) for name in sorted(set(is_file) - files))
    inside = {folder: _files_in(folder) for folder in folders if folder.is_dir()}
    if not files:
        return list(set().union(*inside.values()))
    for folder, names in inside.items():
        if files.isdisjoint(names) and _suffixes(names) & _suffixes(files):
            raise FedtfError(
                f"{path} matches both files and the folder {folder}, which holds more. Name the "
                "folder above to read them all, or narrow the pattern."
            )
    return list(files)


def _suffixes(names: Iterable[str]) -> set[str]:
    return {os.path.splitext(name)[1].lower() for name in names}


def _local_files(folder: Path, walked: list[Path]) -> Iterator[Path]:
    """Follows links to folders, except one that leads back up, or into what has been `walked`."""
    for entry in sorted(folder.iterdir()):  # Unlike a glob, this fails on a folder it may not read.
        if is_hidden(entry.name):
            continue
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
    return sum(
        part.startswith((".", "__MACOSX", "~$", "lost+found")) for part in PurePosixPath(name).parts
    )


def in_natural_order(names: Iterable[str]) -> list[str]:
    """part-2 comes before part-10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
