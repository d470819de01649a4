"""LIBSVM text: a label, then `index:value` pairs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fedtf.errors import FedtfError
from fedtf.pipelines import limits
from fedtf.pipelines.columns import Column, column_of
from fedtf.pipelines.sources import base
from fedtf.pipelines.sources.base import Block, Part, Request, Source
from fedtf.pipelines.sources.text import Chunk, TextFile
from fedtf.pipelines.sources.text_files import text_files

# Put before each row's pairs, so that all rows can be parsed as one two-column table.
_ROW_MARK = b" -1:0 "
_PAIR = re.compile(rb"(\d+):([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity))", re.I)


@dataclass(frozen=True)
class Libsvm:
    text_labels: bool = False
    # For a published dense file, how many values each row has.
    width: int | None = None

    def part(self, split: str, text: TextFile) -> Part:
        return text.part(split, self, _title_lines(text.head))

    def starts_row(self, line: bytes) -> bool:
        return True

    def parse(self, chunk: Chunk) -> Iterator[Block]:
        rows = [line.split(None, 1) for line in _cleaned(chunk.content).split(b"\n")]
        lines = [number for number, row in enumerate(rows) if row]
        rows = [row for row in rows if row]
        if not rows:
            return iter(())
        try:
            labels = self._labels([row[0] for row in rows])
            pairs = self._pairs([row[1] if len(row) > 1 else b"" for row in rows])
        except ValueError:
            for line, row in zip(lines, rows):
                if fault := self._fault(b" ".join(row).split()):
                    raise FedtfError(f"{chunk.place(line)}: {fault}.") from None
            raise FedtfError(f"{chunk.place(0)}: the rows from here on are not LIBSVM.") from None
        return self._blocks(chunk, lines, labels, *pairs)

    def _labels(self, words: list[bytes]) -> Column:
        if not self.text_labels:
            return np.fromiter(map(float, words), np.float64, len(words))
        if b":" in b"".join(words):
            raise ValueError
        return column_of(np.array([word.decode() for word in words]))

    def _pairs(self, rows: list[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every index and value, row marks included, and where each row starts."""
        text = np.frombuffer(_ROW_MARK.join([b"", *rows]), np.uint8)
        # Spaces become line ends. Arithmetic is many times faster than `where` or `replace`.
        text = text - (text == ord(" ")).view(np.uint8) * np.uint8(ord(" ") - ord("\n"))
        table = csv.read_csv(
            pa.py_buffer(text),
            csv.ReadOptions(column_names=["i", "v"], use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(delimiter=":", quote_char=False),
            csv.ConvertOptions(column_types={"i": pa.int32(), "v": pa.float64()}, null_values=[]),
        )
        indexes, values = (column.to_numpy() for column in table.columns)
        marks = np.flatnonzero(indexes < 0)
        # Each mark but the first is a fall, and there may be no other.
        ascending = np.count_nonzero(indexes[1:] <= indexes[:-1]) == len(rows) - 1
        starts = np.append(marks, len(indexes))
        if len(marks) != len(rows) or not ascending or indexes.max() > self._highest_index:
            raise ValueError
        if self.width and (indexes[starts[1:] - 1] != self.width).any():
            raise ValueError
        return indexes, values, starts

    @property
    def _highest_index(self) -> int:
        return self.width or limits.COLUMNS

    def _blocks(
        self,
        chunk: Chunk,
        lines: list[int],
        labels: Column,
        indexes: np.ndarray,
        values: np.ndarray,
        starts: np.ndarray,
    ) -> Iterator[Block]:
        first = 0 if (indexes == 0).any() else 1
        width = max(int(indexes.max()) + 1 - first, 1)
        step = max(1, 4 * base.BLOCK_BYTES // (8 * width))
        for low in range(0, len(lines), step):
            rows = np.arange(low, min(low + step, len(lines)))
            span = slice(starts[low], starts[rows[-1] + 1])
            if span.stop - span.start == len(rows) * (width + 1):
                dense = values[span].reshape(len(rows), -1)[:, 1:]
            else:
                # A spare last column takes the row marks, whose index is -1.
                spare = np.zeros((len(rows), first + width + 1))
                owners = np.repeat(rows - low, starts[rows + 1] - starts[rows])
                spare[owners, indexes[span]] = values[span]
                dense = spare[:, first:-1]

            def place(row: int, low: int = low) -> str:
                return chunk.place(lines[low + row])

            yield Block(dense, labels[rows], place, first_index=first)

    def _fault(self, words: list[bytes]) -> str | None:
        """What is wrong with one row, if anything."""
        shown = [word[:40].decode(errors="replace") for word in words]
        if b":" in words[0] or not (self.text_labels or _is_number(words[0])):
            return f"expected a label, found {shown[0]!r}"
        last = -1
        for word, text in zip(words[1:], shown[1:]):
            pair = _PAIR.fullmatch(word)
            if not pair:
                return f"expected index:value, found {text!r}. Is the file complete, and LIBSVM"
            index = int(pair[1][:30])
            if index > self._highest_index:
                return f"the feature index {index} is past the limit of {self._highest_index:,}"
            if index <= last:
                return f"the index {index} follows {last}, and indexes must rise"
            last = index
        if self.width and last != self.width:
            return f"the row ends at index {last}, not {self.width}. The file may be cut"
        return None


def libsvm(request: Request) -> Source:
    texts, notes = text_files(request, r"^(?!.*\.(md|html|names|json|pdf)$).*")
    head = texts[0][1].head
    rows = _cleaned(head.encode()).split(b"\n")[_title_lines(head) :]
    labels = [words[0] for row in rows if (words := row.split(None, 1))]
    form = Libsvm(text_labels=sum(map(_is_number, labels)) * 2 < len(labels))
    parts = [form.part(split, text) for split, text in texts]
    return Source(parts=parts, from_text=True, notes=tuple(notes))


def _cleaned(content: bytes) -> bytes:
    """The same lines, with spaces as the only separator, and no comments or query ids."""
    if b"#" in content:
        content = re.sub(rb"#[^\n]*", b"", content)
    if b"q" in content:
        content = re.sub(rb"qid:\d+", b"", content)
    if b"," in content:
        # Decimal commas, in values only: the label `1,2` may mean two classes.
        content = re.sub(rb"(:[-+]?\d*),(?=\d+(?![\d:]))", rb"\1.", content)
    for separator in (b"\t", b"\r", b";"):
        content = content.replace(separator, b" ")
    return content


def _title_lines(head: str) -> int:
    """How many lines come before the rows: those with words, and nothing like a pair."""
    lines = _cleaned(head.encode()).split(b"\n", 21)[:21]
    for count, line in enumerate(lines):
        if re.search(rb"(?<![\w:])\d+:", line):
            titled = any(
                len(words) > 1 or (not _is_number(words[0]) and _is_number(line.split()[0]))
                for words in filter(None, map(bytes.split, lines[:count]))
            )
            rows = [n for n in range(count) if _is_number(lines[n])]
            return min([count, *rows]) if titled else 0
    return 0


def _is_number(word: bytes) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
