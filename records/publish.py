"""Puts a dataset in place whole or not at all, whatever stops the job."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from fedtf.errors import FedtfError
from fedtf.records import storage
from fedtf.records.manifest import MANIFEST, Manifest, is_ours

_OUR_KINDS_OF_FILE = re.compile(
    r"(manifest|features|dataset_info)\.json|\w+-(client_sizes|label_counts)\.npy"
    r"|\w+-\w+\.tfrecord-\d+-of-\d+"
)


class Build(NamedTuple):
    folder: Path  # takes the dataset's files
    scratch: Path  # takes anything else, and is removed however the job ends


@contextmanager
def building(out: storage.Location, overwrite: bool = False) -> Iterator[Build]:
    """Gives folders to build in, and publishes the dataset at `out` if the block succeeds."""
    path = storage.as_path(out)
    try:
        with _in_store(path) if storage.is_remote(path) else _beside(path, overwrite) as build:
            yield build
    except OSError as error:
        raise FedtfError(f"{path} was not written: {error}.") from error


@contextmanager
def _beside(shown: Path, overwrite: bool) -> Iterator[Build]:
    out = shown.resolve()
    _check_replaceable(out, overwrite)
    _check_renameable(out)
    workspace = out.with_name(f".{out.name}.fedtf-build")
    for folder in (workspace, shown.parent):  # They differ after a link or "..".
        folder.mkdir(parents=True, exist_ok=True)
    old = workspace / "old"
    lock = FileLock(workspace / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise FedtfError(f"Another job is writing {shown}. Wait, or use another --out.") from None
    try:
        _clear(workspace, old, out)
        _check_replaceable(out, overwrite)
        # A new name, so that the workers of a killed job cannot write into this one.
        job = Path(tempfile.mkdtemp(dir=workspace))
        build = Build(job / "dataset", job / "scratch")
        for folder in build:
            folder.mkdir()
        # A cluster's workers may be other users, and a private folder must stay so.
        for folder in (build.folder, job):
            _copy_access(out if out.exists() else build.scratch, folder)
        yield build
        _check_replaceable(out, overwrite)
        if out.exists():
            out.rename(old)
        build.folder.rename(out)
    finally:
        _clear(workspace, old, out)
        shutil.rmtree(workspace, ignore_errors=True)
        lock.release()


def _copy_access(model: Path, folder: Path) -> None:
    with suppress(PermissionError):  # Only a member of a group may give a folder to it.
        shutil.chown(folder, group=model.stat().st_gid)
    shutil.copymode(model, folder)


def _clear(workspace: Path, old: Path, out: Path) -> None:
    """Removes what jobs have left, first undoing a swap that was stopped half way."""
    if old.exists():
        # Renamed before it is removed, so that a half-removed dataset is never put back.
        old.rename(Path(tempfile.mkdtemp(dir=workspace)) / "old" if out.exists() else out)
    for folder in workspace.iterdir():
        if folder.is_dir():
            shutil.rmtree(folder, ignore_errors=True)


def _check_renameable(out: Path) -> None:
    if not out.exists():
        return
    if not os.access(out, os.W_OK):
        raise FedtfError(f"{out} is read-only. Choose another --out.")
    hindrances = {
        "it is the current folder": os.access(".", os.X_OK) and out.samefile("."),
        "it is a mounted volume": out.is_mount(),
        "the folder above it is read-only": not os.access(out.parent, os.W_OK),
    }
    for cause in filter(hindrances.get, hindrances):
        raise FedtfError(
            f"A dataset takes the place of {out} in one step, and cannot since {cause}. Choose "
            "another --out, such as a new folder inside it."
        )


def _check_replaceable(out: Path, overwrite: bool) -> None:
    held = sorted(set(os.listdir(out)) - {".DS_Store"}) if out.is_dir() else []
    if not out.exists() or (out.is_dir() and not held):
        return
    if not is_ours(out):
        raise FedtfError(
            f"{out} exists and is not a fedtf dataset, so even --overwrite will not replace it. "
            "Choose another --out."
        )
    if not overwrite:
        raise FedtfError(f"{out} already holds a dataset. Pass --overwrite to replace it.")
    try:
        ours = Manifest.read(out).file_names()
    except FedtfError:  # Converting again is the remedy for a damaged dataset.
        ours = set(filter(_OUR_KINDS_OF_FILE.fullmatch, held))
    for name in held:
        if name not in ours:
            raise FedtfError(
                f"{out / name} is not part of the dataset and would be lost. Move it first."
            )


@contextmanager
def _in_store(out: Any) -> Iterator[Build]:
    """An object store cannot swap folders, so `out` must be new and the manifest commits it."""
    store, claim, scratch = out.fs, out / "_claim", out / f"_scratch-{uuid.uuid4().hex}"
    taken = FedtfError(
        f"{out} exists, or another job has claimed it. On an object store --out must be new: "
        "choose another, or delete this one."
    )

    def names() -> list[str]:
        store.invalidate_cache()
        return list(store.find(out.path))

    if names():
        raise taken
    try:
        store.pipe_file(claim.path, b"A fedtf job is writing here.\n", mode="create")
    except FileExistsError:
        raise taken from None
    if len(names()) > 1:  # Another job began and ended since the first look.
        store.rm_file(claim.path)
        raise taken
    doomed = out
    try:
        yield Build(out, scratch)
        doomed = scratch
    finally:
        with suppress(FileNotFoundError):
            store.rm_file((doomed / MANIFEST).path)
        left = [n for n in names() if n.startswith(doomed.path + "/") and n != claim.path]
        storage.each(out, store.rm_file, left)
        store.rm_file(claim.path)
