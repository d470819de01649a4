"""Finds, opens and unpacks a source's files, and keeps track of which were used."""

import hashlib
import io
import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, Protocol

import fsspec
import indexed_bzip2
import pyarrow
from isal import igzip, isal_zlib

from fedtf.errors import FedtfError
from fedtf.records import storage
from fedtf.records.listing import files_at, in_natural_order, is_hidden

# A larger file has one SHA-256 for each such stretch, so that workers can share the reading.
DIGEST_BYTES = 256 * 2**20
ARCHIVE = r"\.(zip|tar|tgz|tar\.(gz|bz2|xz|zst))$"
PACKED = r"(\.(gz|bz2|xz|zst))?$"

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b\x08": igzip.open,
    b"BZh": lambda file: indexed_bzip2.open(file, parallelization=pyarrow.cpu_count()),
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
_UNPACKING_ERRORS: tuple[Any, ...] = (
    *(EOFError, RuntimeError, igzip.BadGzipFile, isal_zlib.error, zlib.error, lzma.LZMAError),
    *(zstd.ZstdError, tarfile.TarError, zipfile.BadZipFile),
)


class Checksummed(Protocol):
    """What the recipe records: a file, or an array from Python."""

    @property
    def basename(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def stretches(self) -> int: ...
    def digest(self, stretch: int) -> str: ...
    def check_unchanged(self) -> None: ...


@dataclass(frozen=True)
class SourceFile:
    url: str  # where a worker reads it
    name: str  # what the user calls it
    size: int
    version: str  # changes when the content does, and is empty if there is none

    def __str__(self) -> str:
        return self.name

    @property
    def basename(self) -> str:
        return PurePosixPath(self.name).name

    @staticmethod
    def at(url: str, name: str) -> SourceFile:
        store, path = fsspec.url_to_fs(url)
        store.invalidate_cache(path)
        if not storage.is_remote(url):
            url = path = os.path.realpath(path)
        try:
            info = store.info(path)
        except FileNotFoundError:
            return SourceFile(url, name, 0, "")
        version = [info.get(key) for key in ("size", "mtime", "ino", "generation")]
        return SourceFile(url, name, info["size"], repr(version))

    def check_unchanged(self) -> None:
        if self != SourceFile.at(self.url, self.name):
            raise FedtfError(f"{self} changed during the job. Convert it when it is complete.")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's content, unpacked."""
        with self.open_raw() as raw:
            unpack = _unpacker(raw)
            with self.naming_damage(), unpack(raw) if unpack else raw as stream:
                yield stream

    def open_raw(self) -> IO[bytes]:
        if not self.version:
            raise FedtfError(f"{self} leads to {self.url}, which does not exist.")
        path = storage.as_path(self.url)
        # fsspec's files lack some of a file's methods.
        return io.BufferedReader(path.open("rb", buffering=0), 2**16)

    def is_packed(self) -> bool:
        with self.open_raw() as raw:
            return _unpacker(raw) is not None

    @contextmanager
    def naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (*_UNPACKING_ERRORS, ValueError) as error:
            if isinstance(error, ValueError) and "BZip2" not in str(error):
                raise
            raise FedtfError(
                f"{self} is cut or damaged ({error}). Is the download complete?"
            ) from None

    def digest(self, stretch: int) -> str:
        digest = hashlib.sha256()
        with self.open_raw() as raw:
            raw.seek(stretch * DIGEST_BYTES)
            for _ in range(0, min(DIGEST_BYTES, self.size), 2**22):
                digest.update(raw.read(2**22))
        return digest.hexdigest()

    @property
    def stretches(self) -> int:
        return max(1, -(-self.size // DIGEST_BYTES))


class Files:
    """The files of one job. What workers could not otherwise reach is copied to `scratch`."""

    def __init__(self, scratch: Path, workers_share_disk: bool, workers_share_memory: bool) -> None:
        self.used: list[Checksummed] = []
        self.workers_share_memory = workers_share_memory
        self._scratch = scratch
        self._workers_share_disk = workers_share_disk
        self.copies: list[Path] = []

    def list(self, location: str) -> list[SourceFile]:
        """What a file, folder or glob holds, in natural order. One archive stands for its files."""
        found = storage.each(location, lambda name: SourceFile.at(name, name), files_at(location))
        is_archive = storage.as_path(location).is_file() and re.search(ARCHIVE, location, re.I)
        return self.unpack(found[0]) if is_archive else found

    def unpack(self, archive: SourceFile) -> Listing:
        members = {}
        _refuse_web_page(archive)
        with archive.open() as stream:
            for name, content in _members(stream, archive.name.lower().endswith(".zip")):
                if not is_hidden(name):
                    members[name] = self._copy(content, f"{archive}/{name}")
            stream.read()  # The archive's checksum comes last.
        if not members:
            raise FedtfError(f"{archive} is empty.")
        return [members[name] for name in in_natural_order(members)]

    def use(self, file: SourceFile) -> SourceFile:
        """Makes a file part of the recipe, and returns it as workers can open it."""
        return self.use_all([file])[0]

    def use_all(self, files: Listing) -> Listing:
        storage.each(files[0].url, _refuse_web_page, files)
        reachable = list(map(self._reachable, files))
        self.used += reachable
        return reachable

    def _reachable(self, file: SourceFile) -> SourceFile:
        if self._workers_share_disk or storage.is_remote(file.url):
            return file
        with file.open_raw() as raw:
            return self._copy(raw, file.name)

    def create(self, name: str, write: Callable[[IO[bytes]], object]) -> SourceFile:
        path = self._scratch / f"source-{len(self.copies)}"
        self.copies.append(path)
        with path.open("wb") as file:
            write(file)
        return SourceFile.at(str(path), name)

    def _copy(self, content: IO[bytes], name: str) -> SourceFile:
        return self.create(name, lambda file: shutil.copyfileobj(content, file, 2**22))


Listing = list[SourceFile]


def matching(listing: Listing, pattern: str) -> Listing:
    return [file for file in listing if re.search(pattern, file.basename, re.I)]


def _members(stream: IO[bytes], is_zip: bool) -> Iterator[tuple[str, IO[bytes]]]:
    if is_zip:
        with zipfile.ZipFile(stream) as zipped:
            yield from ((m.filename, zipped.open(m)) for m in zipped.infolist() if not m.is_dir())
    else:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=2**20) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, content


def _unpacker(raw: IO[bytes]) -> Callable[[Any], Any] | None:
    start = raw.read(8)
    raw.seek(0)
    return next((unpack for magic, unpack in _UNPACKERS.items() if start.startswith(magic)), None)


def _refuse_web_page(file: SourceFile) -> None:
    with file.open_raw() as raw:
        if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|\?xml)", raw.read(999), re.I):
            raise FedtfError(f"{file} is a web page, not data. Download the file itself.")
