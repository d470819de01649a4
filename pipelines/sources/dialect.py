"""Works out from a table's first lines how it was saved: separator, title and header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from fedtf.errors import FedtfError
from fedtf.pipelines import limits
from fedtf.pipelines.columns import is_position
from fedtf.pipelines.sources import headers
from fedtf.pipelines.sources.numbers import as_python, decimal_marks
from fedtf.pipelines.sources.text import TextFile

_SEPARATORS = "\t;|, "
# What Markdown and database shells put around a table: rules, fences and counts of rows.
_DECORATION = re.compile(
    r"(?=.*(---|===))[-=+ ]+|```\w*|\(\d+ rows?( affected)?\)|\d+ rows? in set \(.*\)"
)
_MOST_TITLE_ROWS = 30
_TELLING_LINES = 200


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str = "."
    doubted: str = ""  # The marks that, as in 1,234, may stand before decimals or after thousands.

    def rows(self, text: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not empty or decoration, each with its first line, counted from 0."""
        csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
        if self.separator == " ":
            text = re.sub(r"(?m)^ +| +(?=\r?$)", "", text)
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)
        line = 0
        try:
            for cells in reader:
                cells = list(map(str.strip, cells))
                if any(cells) and (len(cells) > 1 or not _DECORATION.fullmatch(cells[0])):
                    yield line, cells
                line = reader.line_num
        except csv.Error as error:
            raise BadQuotes(line) from error

    def number(self, cell: str) -> str | None:
        return as_python(cell, self.decimal)

    def doubts(self, cell: str) -> bool:
        return any(mark in cell for mark in self.doubted) and decimal_marks(cell) == ".,"

    def may_doubt(self, content: bytes, marks: str) -> bool:
        """Whether any cell may be in doubt for one of these marks."""
        doubted = set(marks) & set(self.doubted)
        return any(_in_doubt(mark).search(b"\n" + content) for mark in doubted)


def _in_doubt(mark: str) -> re.Pattern[bytes]:
    """It starts at the mark, since that is found many times as quickly as a digit."""
    before = "|".join(rf"(?<=[^\w:.][1-9]\d{{{more}}}.)" for more in range(3))
    return re.compile(rf"\{mark}(?:{before})\d{{3}}(?![\d.])".encode())


class BadQuotes(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


@dataclass(frozen=True)
class Head:
    dialect: Dialect
    width: int
    header: list[str] | None
    skip_lines: int  # the title and the header
    title_rows: int
    top: str  # the text of those lines

    def sample(self, text: TextFile) -> Iterator[list[str]]:
        """The first rows of data."""
        for line, cells in _first_rows(text, self.dialect, self.width):
            if line >= self.skip_lines and len(cells) == self.width:
                yield cells

    def suits(self, text: TextFile) -> bool:
        """Spares the search for a file that starts with the same header, and then a like row."""
        if not (self.telling_header and text.head.startswith(self.top)):
            return False
        _, first = next(self.dialect.rows(text.head[len(self.top) :], False), (0, []))
        return len(first) == self.width and headers.has_numbers(first)

    @property
    def telling_header(self) -> tuple[str, ...]:
        """The header, unless it is only numbers, which a row of data could be too."""
        header = self.header or []
        return tuple(header) if any(c and not decimal_marks(c) for c in header) else ()


def read_head(text: TextFile, label: str) -> Head:
    """`label` helps to find the header: it is a name in it, or a position."""
    if re.search(r"(?im)^@attribute\s", text.head[: 2**16]):
        raise FedtfError(f"{text.file} is in Weka's ARFF format. Save it as CSV.")
    agreements = (_agreement(text.head, separator, label) for separator in _SEPARATORS)
    _, separator, width = max(agreements, key=lambda found: found[0])
    if width < 2:
        raise FedtfError(
            f"{text.file} has only one column. Separate its cells by commas, semicolons or tabs."
        )
    if width > limits.COLUMNS:
        raise FedtfError(
            f"{text.file} has {width:,} columns, past the limit of {limits.COLUMNS:,}."
        )
    rows = list(_first_rows(text, Dialect(separator), width))
    first = headers.first_row([cells for _, cells in rows[:_MOST_TITLE_ROWS]], width, label)
    last, top = rows[first]
    last += sum(cell.count("\n") for cell in top)
    is_underlined = not headers.has_numbers(top) and headers.starts_with_an_underline(
        [cells for _, cells in rows[first + 1 :]]
    )
    if is_underlined:
        last = rows.pop(first + 1)[0]
    below = [cells for _, cells in rows[first + 1 :] if len(cells) == width]
    if separator == " " and top[0] == "#" and len(top) > width:
        top = top[1:]  # As np.savetxt writes a header.
    is_named = not is_position(label) or headers.names_label(label, top, width)
    if not is_named and headers.may_be_numbered_header(top, below):
        raise FedtfError(
            f"{text.file}, line {last + 1}: these numbers may be a header or a row. If they are a "
            "header, give --label as a word or a year in it. Otherwise add a header of words."
        )
    has_header = is_named or is_underlined or headers.looks_like_header(top, below)
    if has_header:
        if headers.starts_with_a_header(below) and below[0] != top:
            raise FedtfError(
                f"{text.file}, line {rows[first + 1][0] + 1}: this looks like a second header. "
                "Remove one of the two."
            )
        skip = last + 1
    else:
        fitting = (n for n in range(first) if headers.fits(rows[n][1], [top, *below], width))
        first = next(fitting, first)
        skip = rows[first][0]
    skipped = "".join(line + "\n" for line in text.head.split("\n", skip)[:skip])
    return Head(Dialect(separator), width, top if has_header else None, skip, first, skipped)


def _first_rows(text: TextFile, dialect: Dialect, width: int) -> Iterator[tuple[int, list[str]]]:
    return islice(dialect.rows(text.head, strict=False), 2 * _MOST_TITLE_ROWS + 20_000 // width)


def _agreement(head: str, separator: str, label: str) -> tuple[tuple[float, int], str, int]:
    """How many of the first lines and rows a separator splits alike, and into how many cells.

    Lines count first, since a wrong separator makes several rows of a cell with line breaks.
    """
    if separator not in head:
        return (0, 0), separator, 1
    rows = [c for _, c in islice(Dialect(separator).rows(head[: 2**22], False), _TELLING_LINES)]
    widths = Counter(len(cells) for cells in reversed(rows) if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    by_line = (len(cells) for cells in rows for _ in "".join(cells).split("\n"))
    lines = count and list(islice(by_line, _TELLING_LINES)).count(width)
    # Spaces also occur inside cells and titles, so they win only where nothing else comes close.
    weight = 0.3 if separator == " " else 1
    # A header that names the label outweighs that.
    if any(headers.names_label(label, cells, width) for cells in rows[:_MOST_TITLE_ROWS]):
        weight *= 4
    return (lines * weight, count), separator, width
