"""Cuts a text file into chunks of whole rows, in UTF-8, that can be parsed side by side."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any, Protocol

import charset_normalizer
import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines import limits
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.sources import base
from fedtf.pipelines.sources.base import Block, Part
from fedtf.pipelines.sources.files import SourceFile
from fedtf.threads import ahead

_HEAD_BYTES = 2**18
_MOST_LINES_IN_A_ROW = 1000
_WIDE = "utf_16", "utf_16_le"


@dataclass(frozen=True)
class Chunk:
    content: bytes
    file: SourceFile
    # Only an error needs this, and it can mean reading the file again.
    lines_before: Callable[[], int]

    def place(self, line: int) -> str:
        """Names one of the chunk's lines, counted from 0."""
        return f"{self.file}, line {self.lines_before() + line + 1:,}"

    def text(self) -> str:
        try:
            return self.content.decode()
        except UnicodeDecodeError as error:
            place = self.place(self.content.count(b"\n", 0, error.start))
            raise FedtfError(f"{place}: this is not UTF-8. Save the file as UTF-8.") from None


class Format(Protocol):
    def starts_row(self, line: bytes) -> bool:
        """Whether a line looks like a whole row, and not like part of a quoted cell."""

    def parse(self, *chunks: Chunk) -> Iterator[Block]:
        """Several chunks are each of a short file, and may share a block."""


def files_of(chunks: Sequence[Chunk], counts: Sequence[int]) -> Coded:
    """Each row's file, given how many rows each chunk has."""
    codes = np.repeat(np.arange(len(chunks), dtype=np.int32), counts)
    return Coded(tuple(chunk.file.name for chunk in chunks), codes)


@dataclass(frozen=True)
class TextFile:
    file: SourceFile
    # None if the bytes can be parsed as they are.
    transcode_from: str | None
    packed: bool
    mark_bytes: int  # of a byte-order mark that no decoder removes
    is_short: bool  # whether the head is all of it
    starts_in_ascii: bool  # which does not tell its encoding
    head: str = field(repr=False)

    @staticmethod
    def open(file: SourceFile) -> TextFile:
        with file.open() as stream:
            start = stream.read(_HEAD_BYTES)
            start += stream.readline(limits.ROW_BYTES)
        is_wide = b"\0" in start
        # No character of UTF-16 is cut.
        found = _decoded(start[: len(start) // 2 * 2], _WIDE) if is_wide else _decoded(start)
        head = re.sub("\r\n?", "\n", str(found or "").lstrip("\ufeff"))
        if found is None or "\0" in head or (is_wide and "\n" not in head):
            raise FedtfError(
                f"{file} is not text in UTF-8, UTF-16 or Windows-1252. If it is the right file, "
                "save it as UTF-8."
            )
        if not head.strip():
            raise FedtfError(f"{file} is empty. Is the download complete?")
        as_it_is = found.encoding == "utf_8" and start.count(b"\r") <= start.count(b"\n")
        encoding = "utf-8-sig" if found.encoding == "utf_8" else found.encoding
        mark_bytes = 3 if as_it_is and found.bom else 0
        is_short = len(start) < min(_HEAD_BYTES, base.BLOCK_BYTES)
        transcode_from, in_ascii = None if as_it_is else encoding, as_it_is and start.isascii()
        return TextFile(
            file, transcode_from, file.is_packed(), mark_bytes, is_short, in_ascii, head
        )

    def whole(self) -> str:
        return "".join(chunk.text() for chunk in self.chunks(0))

    def part(self, split: str, form: Format, skip_lines: int) -> Part:
        """The rows after the first `skip_lines` lines."""
        light = replace(self, head="")  # Workers are sent this.
        # Only reading from the start tells for sure whether a line end is inside a quoted cell.
        has_long_cells = any(line.count('"') % 2 for line in self.head.split("\n"))
        if self.packed or self.transcode_from or has_long_cells:
            return Part(split, partial(light._read_through, form, skip_lines))
        size = base.BLOCK_BYTES
        pieces = -(-self.file.size // size)
        return Part(split, partial(light._read_range, form, skip_lines, size), pieces)

    def _read_range(self, form: Format, skip: int, size: int, piece: int) -> Iterator[Block]:
        with self._open_at_rows(skip) as stream:
            first = stream.tell()

            start, stop = (
                first if offset <= first else self._next_row(stream, form, offset)
                for offset in (piece * size, (piece + 1) * size)
            )
            stream.seek(start)
            content = stream.read(max(stop - start, 0))
        yield from form.parse(self._chunk(content, partial(self._lines_before, start)))

    def _read_through(self, form: Format, skip: int, _: int) -> Iterator[Block]:
        """A stream has one reader, so threads parse its chunks while it unpacks the next."""
        for blocks in ahead(form.parse, self.chunks(skip), 2):
            yield from blocks

    def chunks(self, skip: int) -> Iterator[Chunk]:
        lines = skip
        with self._open_at_rows(skip) as stream:
            while content := stream.read(base.BLOCK_BYTES):
                parts, quotes = [content], _count(content, b'"') if b'"' in content else 0
                while len(parts) == 1 or (quotes % 2 and len(parts) < _MOST_LINES_IN_A_ROW):
                    parts.append(self._line(stream))
                    quotes += parts[-1].count(b'"')
                content = b"".join(parts)
                yield self._chunk(content, partial(int, lines))
                lines += _count(content, b"\n")

    def _chunk(self, content: bytes, lines_before: Callable[[], int]) -> Chunk:
        is_open = self.starts_in_ascii and not content.isascii()
        # One cut character among sound ones is no reason to garble those.
        if is_open and content.decode(errors="ignore").isascii() and (found := _decoded(content)):
            content = str(found).encode()
        return Chunk(content, self.file, lines_before)

    def _next_row(self, stream: IO[bytes], form: Format, offset: int) -> int:
        """Where the first row at or after `offset` starts."""
        stream.seek(offset - 1)
        offset += len(self._line(stream)) - 1
        for _ in range(_MOST_LINES_IN_A_ROW):
            if not (line := self._line(stream)) or form.starts_row(line):
                break
            offset += len(line)
        return offset

    def _line(self, stream: IO[bytes]) -> bytes:
        line = stream.readline(limits.ROW_BYTES)
        if len(line) >= limits.ROW_BYTES:
            raise FedtfError(f"{self.file} has a line past the limit of 64 MiB.")
        return line

    @contextmanager
    def _open_at_rows(self, skip: int) -> Iterator[Any]:
        with self.file.open() as raw:
            stream: Any = _Utf8(raw, self.transcode_from) if self.transcode_from else raw
            try:
                stream.read(self.mark_bytes)
                for _ in range(skip):
                    self._line(stream)
                yield stream
            except UnicodeError as error:
                raise FedtfError(f"{self.file}: {error}. Save the file as UTF-8.") from None

    def _lines_before(self, offset: int) -> int:
        with self.file.open() as stream:
            sizes = (min(2**22, offset - start) for start in range(0, offset, 2**22))
            return sum(stream.read(size).count(b"\n") for size in sizes)


def _decoded(
    sample: bytes, encodings: Sequence[str] = ("utf_8", "cp1252")
) -> charset_normalizer.CharsetMatch | None:
    possible = charset_normalizer.from_bytes(
        sample, cp_isolation=list(encodings), threshold=np.inf, preemptive_behaviour=False
    )
    # What decodes as UTF-8 is UTF-8. The library's own choice would garble a "€".
    likely = [match for match in possible if match.chaos < 1 or match.encoding == "utf_8"]
    return min(likely, key=lambda match: encodings.index(match.encoding), default=None)


def _count(content: bytes, byte: bytes) -> int:
    """Several times faster than `bytes.count`, and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(byte)))


class _Utf8:
    """Reads text in any encoding, with any line ends, as UTF-8."""

    def __init__(self, raw: IO[bytes], encoding: str) -> None:
        self._text = io.TextIOWrapper(raw, encoding)

    def read(self, size: int) -> bytes:
        return self._text.read(size).encode()

    def readline(self, size: int) -> bytes:
        return self._text.readline(size).encode()
