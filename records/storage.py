"""Local paths and object stores, behind pathlib's interface."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

import farmhash
import numpy as np

from fedtf.errors import FedtfError
from fedtf.threads import ahead

Location = str | os.PathLike[str]
_THREADS = 16


def as_path(location: Location) -> Path:
    """A local path, or a URL such as gs://bucket/name with the same methods."""
    if not is_location(location):
        raise FedtfError(f"A path is needed, not {location!r:.60}.")
    text = as_text(location)
    if "://" not in text:
        return Path(text).expanduser()
    from upath import UPath

    # gcsfs's experimental client adds a gRPC service, and permissions, that we have no use for.
    os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")

    try:
        path = UPath(text)
        _ = path.fs
    except (ImportError, ValueError) as error:
        raise FedtfError(f"{text}: {error}. For gs://, install fedtf's gcp extra.") from None
    return Path(path) if isinstance(path, os.PathLike) else cast(Path, path)  # As for file://.


def as_text(value: object) -> str:
    """`str`, except that a summary gives its path and not its lines."""
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def is_location(value: object) -> bool:
    # A remote path is not os.PathLike.
    return isinstance(value, str | os.PathLike) or hasattr(value, "protocol")


def is_remote(path: Location) -> bool:
    return "://" in str(path)


def is_pipe(path: Path) -> bool:
    return not is_remote(path) and path.is_fifo()


def size_of(path: Path) -> int:
    return path.stat().st_size


def read(path: Path) -> bytes:
    return _requested(path) if is_remote(path) else path.read_bytes()


def read_spans(path: Path, spans: list[tuple[int, int]]) -> bytes:
    """The bytes from each start up to its stop, joined."""
    if is_remote(path):
        return b"".join(_requested(path, *span) for span in spans)
    parts = []
    with open(path, "rb", buffering=0) as file:
        for start, stop in spans:
            file.seek(start)
            parts.append(file.read(stop - start))
    return b"".join(parts)


def _requested(path: Any, start: int | None = None, stop: int | None = None) -> bytes:
    """With one request. `read_bytes` would first ask for the size."""
    return path.fs.cat_ranges([path.path], start, stop, on_error="raise")[0]


def each[Item, Result](
    place: Location,
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int = _THREADS,
) -> list[Result]:
    """`map`, for work at `place`. On an object store that mostly waits, so threads share it."""
    return list(ahead(function, items, threads) if is_remote(place) else map(function, items))


def write(path: Path, content: bytes | np.ndarray) -> None:
    """Writes a new file. Beam may do so twice at once, always with the same bytes."""
    if is_remote(path):
        # Not `pipe_file`: a server may take a last \r for part of its multipart boundary.
        path.write_bytes(bytes(content))
        return
    # No truncation: a late second attempt must not empty what the first one finished.
    with open(path, "wb", opener=lambda name, mode: os.open(name, mode & ~os.O_TRUNC, 0o666)) as f:
        f.write(content if isinstance(content, bytes) else content.data)


def replace(path: Path, content: bytes) -> None:
    """Writes a file all at once, for content that may differ between attempts."""
    if is_remote(path):
        path.write_bytes(content)
    else:
        draft = path.with_name(f"{path.name}-{os.urandom(8).hex()}")
        draft.write_bytes(content)
        draft.replace(path)


def checksum(content: bytes | np.ndarray) -> str:
    """FarmHash's Fingerprint64 in hexadecimal, which `tf.fingerprint` can check in a graph."""
    return f"{farmhash.Fingerprint64(content):016x}"


def checksums(content: bytes, size: int) -> list[int]:
    """Of each block of `size` bytes."""
    whole = memoryview(content)
    return [farmhash.Fingerprint64(whole[at : at + size]) for at in range(0, len(whole), size)]
