"""Reads anyone's TFRecord file in bounded memory, checking both CRCs of every record."""

import struct
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google_crc32c import value as crc32c
from isal import isal_zlib

from fedtf.errors import FedtfError
from fedtf.records import storage
from fedtf.records.framing import FOOTER_BYTES, HEADER_BYTES, header, masked

LARGEST_RECORD = 2**30
_CHUNK = 2**20
_FRAMING = HEADER_BYTES + FOOTER_BYTES
_length_at = struct.Struct("<Q").unpack_from


@dataclass
class RecordFile:
    path: Path
    compression: str | None = None  # "gzip" or "zlib", known once reading has begun
    bytes_read: int = 0

    @cached_property
    def size(self) -> int | None:
        """None for a pipe."""
        return None if storage.is_pipe(self.path) else storage.size_of(self.path)

    def __iter__(self) -> Iterator[bytes]:
        for payloads in self.batches():
            yield from payloads

    def batches(self, advance: Callable[[int], object] = int) -> Iterator[list[bytes]]:
        """Lists of sound payloads, up to the first damage. `advance` hears of bytes read."""
        with self.path.open("rb") as file:
            chunks = self._chunks(file, advance)
            start = next(chunks, b"")
            if not start and self.size is None:
                raise FedtfError(f"{self.path} gave nothing. Did the command before it fail?")
            self.compression = _compression(start[:HEADER_BYTES])
            chunks = chain([start], chunks)
            if self.compression:
                yield from self._split(_inflated(chunks), None)
            else:
                yield from self._split(chunks, self.size)

    def _chunks(self, file: BinaryIO, advance: Callable[[int], object]) -> Iterator[bytes]:
        self.bytes_read, size = 0, 2**16  # The first is small, since `head` wants little.
        while chunk := file.read(size):
            self.bytes_read += len(chunk)
            advance(len(chunk))
            yield chunk
            size = _CHUNK

    def _split(self, chunks: Iterator[bytes], size: int | None) -> Iterator[list[bytes]]:
        records = offset = held = 0
        needed = HEADER_BYTES
        pending: list[bytes] = []

        def damage(cause: str) -> FedtfError:
            unpacked = " of the unpacked stream" if self.compression else ""
            place = f"{self.path}, record {records:,} at byte {offset:,}{unpacked}"
            return FedtfError(f"{place}: {cause}.")

        try:
            for chunk in chunks:
                pending.append(chunk)
                held += len(chunk)
                if held < needed:
                    continue
                buffer = b"".join(pending)
                payloads, used = _sound_records(buffer)
                yield payloads
                records, offset = records + len(payloads), offset + used
                pending, held, needed = [buffer[used:]], len(buffer) - used, HEADER_BYTES
                if held < HEADER_BYTES:
                    continue
                (length,) = _length_at(buffer, used)
                needed = length + _FRAMING
                if not buffer.startswith(header(length), used):
                    if offset == 0:
                        raise damage("not a TFRecord file, or its first length was changed")
                    raise damage("changed: the length does not match its CRC")
                if held >= needed:
                    raise damage("changed: the data does not match its CRC")
                if size is not None and offset + needed > size:
                    raise damage(f"cut: it needs {needed:,} bytes, and {size - offset:,} are left")
                if length > LARGEST_RECORD:
                    raise damage(f"it claims {length:,} bytes, past the limit of 1 GiB")
        except EOFError:
            raise damage(f"cut: the {self.compression} stream ends early") from None
        except isal_zlib.error:  # type: ignore[misc]
            raise damage(f"changed: the {self.compression} stream is corrupt") from None
        if held and offset == 0 and held < HEADER_BYTES:
            raise damage("not a TFRecord file, or cut inside its first header")
        if held:
            raise damage("cut: the file ends inside this record")


def _sound_records(buffer: bytes) -> tuple[list[bytes], int]:
    """The payloads before the first record that is incomplete or damaged, and where that starts."""
    payloads, starts = [], []
    start, size = 0, len(buffer)
    while start + _FRAMING <= size:
        end = start + _length_at(buffer, start)[0] + _FRAMING
        if end > size:
            break
        starts.append(start)
        payloads.append(buffer[start + HEADER_BYTES : end - FOOTER_BYTES])
        start = end
    if not payloads:
        return [], 0
    bounds = np.array([*starts, start])
    word_at = np.ndarray(size - 3, "<u4", buffer, strides=(1,))
    lengths, length_of = np.unique(np.diff(bounds) - _FRAMING, return_inverse=True)
    length_crcs = np.frombuffer(b"".join(map(header, lengths.tolist())), "<u4")[2::3]
    payload_crcs = masked(np.fromiter(map(crc32c, payloads), np.uint32, len(payloads)))
    sound = word_at[bounds[:-1] + 8] == length_crcs[length_of]
    sound &= word_at[bounds[1:] - FOOTER_BYTES] == payload_crcs
    count = len(payloads) if sound.all() else int(sound.argmin())
    return payloads[:count], int(bounds[count])


def _compression(start: bytes) -> str | None:
    # A plain file's first length can look like either signature, so its CRC is asked first.
    if len(start) == HEADER_BYTES and start == header(_length_at(start)[0]):
        return None
    if start.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    is_zlib = len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0
    return "zlib" if is_zlib else None


def _inflated(chunks: Iterator[bytes]) -> Generator[bytes]:
    """Unpacks gzip or zlib, of any number of members, never more than a chunk at a time."""
    stream = None
    for packed in chunks:
        while packed or (stream and not stream.eof):
            if stream is None or stream.eof:
                stream = isal_zlib.decompressobj(31 if packed[0] == 0x1F else 15)
            unpacked = stream.decompress(packed, _CHUNK)
            packed = stream.unused_data if stream.eof else stream.unconsumed_tail
            if not unpacked and not packed:
                break
            yield unpacked
    if not (stream and stream.eof):
        raise EOFError
