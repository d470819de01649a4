"""LIBSVM text: a label, then `index:value` pairs."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fedtf.errors import FedtfError
from fedtf.pipelines import limits
from fedtf.pipelines.columns import Column, column_of
from fedtf.pipelines.sources import base
from fedtf.pipelines.sources.base import Block, Part, Request, Source
from fedtf.pipelines.sources.short_files import Text, parts_of
from fedtf.pipelines.sources.text import Chunk, TextFile, files_of
from fedtf.pipelines.sources.text_files import most_shared, pools_files, text_files

_BESIDE_ROWS = "json|weight|query|group|position|init|conf"  # as LightGBM and XGBoost keep them
_MOST_BARE_ROWS = 10  # A few rows may all be zeros.
# Put before each row's pairs, so that all rows can be parsed as one two-column table.
_ROW_MARK = b" -1:0 "
_PAIR = re.compile(rb"(\d+):([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity))", re.I)
_LISTED = re.compile(rb"[-+.\de]+(,[-+.\de]*)+")


@dataclass(frozen=True)
class Libsvm:
    text_labels: bool = False
    # For a published dense file, how many values each row has.
    width: int | None = None

    def parts(self, texts: list[tuple[str, TextFile]]) -> list[Part]:
        return parts_of(Text(split, self, text, _title_lines(text.head)) for split, text in texts)

    def starts_row(self, line: bytes) -> bool:
        return True

    def parse(self, *chunks: Chunk) -> Iterator[Block]:
        rows: list[list[bytes]] = []
        lines, counts = [], []
        for chunk in chunks:
            # A stream finds line ends several times as fast as `split`, while other threads wait.
            own = [line.split(None, 1) for line in io.BytesIO(_cleaned(chunk.content))]
            lines += [number for number, row in enumerate(own) if row]
            counts.append(len(lines) - len(rows))
            rows += filter(None, own)
        if not rows:
            return iter(())
        files = files_of(chunks, counts)

        def place(first: int, row: int) -> str:
            return chunks[files.codes[first + row]].place(lines[first + row])

        try:
            labels = self._labels([row[0] for row in rows])
            pairs = self._pairs([row[1] if len(row) > 1 else b"" for row in rows])
        except ValueError:
            for number, row in enumerate(rows):
                if fault := self._fault(b" ".join(row).split()):
                    raise FedtfError(f"{place(0, number)}: {fault}.") from None
            raise FedtfError(f"{place(0, 0)}: the rows from here on are not LIBSVM.") from None
        return (
            Block(
                dense, labels[own], partial(place, own.start), first_index=first, files=files[own]
            )
            for own, dense, first in _dense(*pairs)
        )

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
    texts, notes = text_files(request, rf"^(?!.*\.({_BESIDE_ROWS})$).*")
    bare = [t for _, t in texts if ":" not in t.head and t.head.count("\n") > _MOST_BARE_ROWS]
    if bare and len(bare) < len(texts):
        raise FedtfError(f"{bare[0].file} has no index:value. Give a --source that leaves it out.")
    head = texts[0][1].head
    rows = _cleaned(head.encode()).split(b"\n")[_title_lines(head) :]
    labels = [words[0] for row in rows if (words := row.split(None, 1))]
    form = Libsvm(text_labels=sum(map(_is_number, labels)) * 2 < len(labels))
    for label in filter(_LISTED.fullmatch, labels if form.text_labels else ()):
        raise FedtfError(
            f"{texts[0][1].file} has the label {label[:40].decode()!r}, and a row takes one label, "
            "with a decimal point. If it is a table, convert it as csv."
        )
    return Source(
        parts=form.parts(texts),
        from_text=True,
        most_shared=most_shared(request, texts),
        pools_files=pools_files(texts),
        notes=tuple(notes),
    )


def _dense(
    indexes: np.ndarray, values: np.ndarray, starts: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, int]]:
    """A few rows at a time: which they are, their values, and their first column's index."""
    first, count = 0 if (indexes == 0).any() else 1, len(starts) - 1
    width = max(int(indexes.max()) + 1 - first, 1)
    step = max(1, 4 * base.BLOCK_BYTES // (8 * width))
    for low, high in pairwise([*range(0, count, step), count]):
        span = slice(starts[low], starts[high])
        if span.stop - span.start == (high - low) * (width + 1):
            dense = values[span].reshape(high - low, -1)[:, 1:]
        else:
            # A spare last column takes the row marks, whose index is -1.
            spare = np.zeros((high - low, first + width + 1))
            owners = np.repeat(np.arange(high - low), np.diff(starts[low : high + 1]))
            spare[owners, indexes[span]] = values[span]
            dense = spare[:, first:-1]
        yield slice(low, high), dense, first


def _cleaned(content: bytes) -> bytes:
    """The same lines, with spaces as the only separator, and no comments or query ids."""
    if b"#" in content:
        content = re.sub(rb"(?<![A-Z])#[^\n]*", b"", content)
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
