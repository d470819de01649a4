"""Parses chunks of a table whose columns' roles are known."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise, starmap
from operator import itemgetter

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import Coded, Column, gaps, numbered
from fedtf.pipelines.sources.base import Block
from fedtf.pipelines.sources.dialect import BadQuotes, Dialect
from fedtf.pipelines.sources.numbers import as_floats, decimal_marks
from fedtf.pipelines.sources.subtotals import named_as_totals, row_of_subtotals
from fedtf.pipelines.sources.text import Chunk, files_of
from fedtf.pipelines.sources.tidying import empty_row, has_sound_quotes, tidied
from fedtf.pipelines.sources.totals import row_of_totals
from fedtf.pipelines.spellings import folded
from fedtf.records.dataset import offsets
from fedtf.records.missing import MISSING_NUMBER, MISSING_TEXT

_EXACT_IN_FLOAT64 = 2**53
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class Cell:
    """One column of a file."""

    position: int
    name: str
    is_text: bool = False
    # For a published dataset, the only values that it may have.
    choices: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Table:
    dialect: Dialect
    width: int
    features: tuple[Cell, ...]
    label: Cell
    keys: dict[str, Cell]
    # Columns with no name that are empty at first. They are left out, so they must stay empty.
    margins: tuple[Cell, ...] = ()
    # Columns in which the user says that a word such as `Total` is a category.
    vouched: frozenset[str] = frozenset()
    fold_case: bool = False
    may_round: bool = False
    # A row like this is no data: joining files repeats their header.
    header: tuple[str, ...] = ()

    def starts_row(self, line: bytes) -> bool:
        if b'"' not in line:
            return line.count(self.dialect.separator.encode()) >= self.width - 1
        try:
            rows = self.dialect.rows(line.decode(errors="replace"))
            return [len(cells) for _, cells in rows] == [self.width]
        except BadQuotes:
            return False

    def parse(self, *chunks: Chunk) -> Iterator[Block]:
        cells = [*self.features, self.label, *self.keys.values(), *self.margins]
        tables = [self._read(chunk, cells) for chunk in chunks]
        counts, table = [own.num_rows for own in tables], pa.concat_tables(tables)
        if not table.num_rows:
            return iter(())
        files, starts = files_of(chunks, counts), offsets(counts)

        def place(row: int) -> str:
            chunk, start = chunks[files.codes[row]], starts[files.codes[row]]
            return chunk.place(next(islice(self._rows(chunk), row - start, None))[0])

        def column(cell: Cell) -> Column:
            array = table[str(cell.position)]
            if not cell.is_text:
                return np.asarray(array.to_numpy())
            coded = self._coded(array)
            return _chosen(coded, cell, place) if cell.choices else coded

        for cell in self.margins:
            for row in np.flatnonzero(~gaps(column(cell)))[:1]:
                raise FedtfError(
                    f"{place(row)}: {cell.name!r} has a value, but no heading and none in the "
                    "first rows. Is a quote missing? If not, give it a heading or --drop it."
                )
        arrays, texts = table.columns[: len(self.features)], {}
        for index, cell in enumerate(self.features):
            if cell.is_text:
                found = column(cell)
                if isinstance(found, Coded):
                    texts[index], found = found, found.as_floats()
                arrays[index] = pa.chunked_array([found])
        matrix = pa.Table.from_arrays(arrays, table.column_names[: len(arrays)]).combine_chunks()
        values = matrix.to_batches()[0].to_tensor(null_to_nan=True).to_numpy()
        keys = {name: column(cell) for name, cell in self.keys.items()}
        label = column(self.label)
        numbers = [values[:, at] for at in range(values.shape[1]) if at not in texts]
        named = {self.features[at]: text for at, text in texts.items()} | {self.label: label}
        named |= {cell: keys[name] for name, cell in self.keys.items()}
        self._refuse_totals(chunks, starts, place, label, numbers, named)
        large = {} if self.may_round else self._large_integers(chunks, values, place)
        categories = {at: text.names for at, text in texts.items()}
        return iter([Block(values, label, place, keys, categories, large, files=files)])

    def _refuse_totals(
        self,
        chunks: Sequence[Chunk],
        starts: np.ndarray,
        place: Callable[[int], str],
        label: Column,
        numbers: list[np.ndarray],
        named: dict[Cell, Column],
    ) -> None:
        labelled = ~gaps(label)
        numbers = numbers if isinstance(label, Coded) else [*numbers, label]
        doubted = (column for cell, column in named.items() if cell.name not in self.vouched)
        texts = (column for column in doubted if isinstance(column, Coded))
        is_named = named_as_totals(texts, len(label))
        for chunk, own in zip(chunks, starmap(slice, pairwise(starts))):
            cut = partial(map, itemgetter(own), numbers)  # Lazily: few chunks need their numbers.
            row = row_of_totals(chunk.content, self.dialect, labelled[own], cut())
            if row is not None:
                raise FedtfError(f"{place(own.start + row)} sums up the rows above it. Remove it.")
            if (row := row_of_subtotals(is_named[own], labelled[own], cut())) is not None:
                raise FedtfError(
                    f"{place(own.start + row)} sums up other rows. Remove all such rows or, if "
                    "they are data, name the column that says so in --categorical."
                )

    def _rows(self, chunk: Chunk) -> Iterator[tuple[int, list[str]]]:
        for line, row in self.dialect.rows(chunk.text()):
            if (_trimmed(row[0]), *row[1:]) != self.header:
                yield line, row

    def _read(self, chunk: Chunk, cells: list[Cell]) -> pa.Table:
        """Arrow reads regular rows quickly. Others take Python's reader, which knows its line."""
        content = chunk.content
        table = self._read_regular(content, cells)
        if table is None:
            content = tidied(content, self.dialect.separator, self.header)
            table = None if content == chunk.content else self._read_regular(content, cells)
        if table is None:
            table = self._read_regular(content, cells, respell=True)
        return self._read_with_care(chunk, cells) if table is None else table

    def _read_regular(
        self, content: bytes, cells: list[Cell], respell: bool = False
    ) -> pa.Table | None:
        """`respell` is slower, and takes the numbers that Arrow does not."""
        number = pa.string() if respell else pa.float64()
        types = {str(c.position): _CODED_TEXT if c.is_text else number for c in cells}
        separator = self.dialect.separator
        # Arrow itself takes no number with the other mark.
        if self.dialect.may_doubt(content, ".," if respell else self.dialect.decimal):
            return None
        try:
            table = csv.read_csv(
                pa.py_buffer(content),
                csv.ReadOptions(
                    column_names=list(map(str, range(self.width))),
                    use_threads=False,
                    block_size=len(content) + 1,
                ),
                csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[pad + word for word in MISSING_NUMBER for pad in ("", " ")],
                    decimal_point=self.dialect.decimal,
                ),
            )
            if respell:
                decimal = self.dialect.decimal
                columns = [as_floats(c, decimal) if c.type == number else c for c in table.columns]
                table = pa.table(columns, table.column_names)
        except ValueError:
            return None
        if all(self._may_hold_heading(table[str(cell.position)], cell) for cell in cells):
            return None
        # Arrow lets a stray quote swallow rows, and takes a row of empty cells for data.
        has_odd_quotes = b'"' in content and (
            table.num_rows != content.strip().count(b"\n") + 1
            or content.count(b'"') % 2
            or b' "' in content
        )
        if has_odd_quotes and not has_sound_quotes(content, separator):
            return None
        first = table.column(0)
        may_be_empty = "" in _spellings(first) if first.type == _CODED_TEXT else first.null_count
        return None if may_be_empty and empty_row(separator).search(b"\n" + content) else table

    def _may_hold_heading(self, column: pa.ChunkedArray, cell: Cell) -> bool:
        if len(self.header) != self.width:
            return False
        heading = self.header[cell.position]
        if cell.is_text:
            return heading in _spellings(column)
        return heading in MISSING_NUMBER or self.dialect.number(heading) is not None

    def _read_with_care(self, chunk: Chunk, cells: list[Cell]) -> pa.Table:
        try:
            rows = list(self._rows(chunk))
        except BadQuotes as error:
            raise FedtfError(
                f"{chunk.place(error.line)}: a quote is not closed, or text follows it."
            ) from None
        for line, row in rows:
            if len(row) < self.width or any(row[self.width :]):
                is_short = len(row) < self.width
                cause = "Is it a note, or is the file cut" if is_short else "Is a quote missing"
                raise FedtfError(
                    f"{chunk.place(line)}: expected {self.width} fields, found {len(row)}. {cause}?"
                )
        columns = {}
        for cell in cells:
            texts = [row[cell.position] for _, row in rows]
            if cell.is_text:
                columns[str(cell.position)] = pa.array(texts, _CODED_TEXT)
                continue
            numbers = dict.fromkeys(MISSING_NUMBER, np.nan)
            for (line, _), text in zip(rows, texts):
                if text not in numbers:
                    if (number := self.dialect.number(text)) is None or self.dialect.doubts(text):
                        raise _no_number(chunk.place(line), text, cell.name)
                    numbers[text] = float(number)
            columns[str(cell.position)] = pa.array([numbers[t] for t in texts], pa.float64())
        return pa.table(columns)

    def _coded(self, texts: pa.ChunkedArray) -> Coded:
        encoded = texts.combine_chunks()
        spellings = [
            unicodedata.normalize("NFC", t.strip()) for t in encoded.dictionary.to_pylist()
        ]
        if self.fold_case:
            spellings = list(map(folded, spellings))
        within = numbered(dict.fromkeys(s for s in spellings if s not in MISSING_TEXT))
        codes = np.array([within.get(spelling, -1) for spelling in spellings], np.int32)
        return Coded(tuple(within), codes[encoded.indices.to_numpy()])

    def _large_integers(
        self, chunks: Sequence[Chunk], values: np.ndarray, place: Callable[[int], str]
    ) -> dict[int, np.ndarray]:
        """Reads again, as integers, the columns in which float64 may have rounded some."""
        if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) < _EXACT_IN_FLOAT64:
            return {}
        reach = np.maximum(np.fmax.reduce(values), -np.fmin.reduce(values))
        large = {}
        for index in np.flatnonzero(reach >= _EXACT_IN_FLOAT64).tolist():
            cell = self.features[index]
            texts = pa.concat_tables(self._read(c, [replace(cell, is_text=True)]) for c in chunks)
            spelt = [self.dialect.number(text.strip()) or "0" for text in texts[0].to_pylist()]
            rounded = [
                n for n, s in enumerate(spelt) if s.lstrip("+-").isdigit() and int(s) != float(s)
            ]
            if rounded:
                try:
                    large[index] = np.array(list(map(int, spelt)), np.int64)
                except ValueError, OverflowError:
                    raise inexact(place(rounded[0]), cell.name) from None
        return large


def _spellings(texts: pa.ChunkedArray) -> set[str]:
    return set(map(_trimmed, texts.combine_chunks().dictionary.to_pylist()))


def _trimmed(cell: str) -> str:
    return cell.removeprefix("\ufeff").strip()


def _no_number(place: str, text: str, column: str) -> FedtfError:
    marks = decimal_marks(text)
    if len(marks) == 2:
        cause = "may have a decimal mark or a thousands separator. Pass --decimal comma or point."
    else:
        how = " with this file's decimal mark, which --decimal sets" if marks else ""
        cause = f"is not a number{how}. Correct it or, for csv, name it in --categorical or --drop."
    return FedtfError(f"{place}: {text[:40]!r} in column {column!r} {cause}")


def inexact(where: object, column: str) -> FedtfError:
    return FedtfError(
        f"{where}: column {column!r} has whole numbers too large to store exactly beside the other "
        "values. Name it in --drop or --categorical, or round it with --dtype float32."
    )


def _chosen(coded: Coded, cell: Cell, place: Callable[[int], str]) -> np.ndarray:
    within = numbered(map(folded, cell.choices))
    found = [within.get(folded(name), -1.0) for name in coded.names]
    codes = np.array([*found, np.nan])[coded.codes]
    if (codes < 0).any():
        row = int(np.argmax(codes < 0))
        raise FedtfError(
            f"{place(row)}: {coded.names[coded.codes[row]][:40]!r} is not a known {cell.name}. "
            "For a changed table, convert it as csv."
        )
    return codes
