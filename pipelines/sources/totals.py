"""Tells a spreadsheet's closing row of totals or averages from a row of data."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fedtf.pipelines.sources.dialect import Dialect

SUM_WORDS = (
    "(grand |sub-?)?total[es]?|totaal|sum|summe|somme|gesamt(ergebnis)?|合计|总计|合計|итого"
)
_EDGE = r'[,;|\t"]'
# pandas calls both kinds "All".
_WORD = rf"(?P<sum>{SUM_WORDS})|(?P<mean>average|avg|mean)|^(?-i:All)"
_CELL_END = rf":? *(?=\r?$|{_EDGE}| [-0-9])"
_CELL = re.compile(rf"(?i)(?:^|{_EDGE}) *({_WORD}){_CELL_END}")
_LAST_ROWS = 4
_TAIL_BYTES, _LAST_LINES = 2**18, 2000  # A spreadsheet may end in many empty rows.


def row_of_totals(
    content: bytes, dialect: Dialect, labelled: np.ndarray, columns: Iterable[np.ndarray]
) -> int | None:
    """One of the last rows that has a word for it that no other has, and a number that fits.

    Other statistics may follow it, and footnotes, which are rows with no label.
    """
    last = np.flatnonzero(labelled)[-_LAST_ROWS:].tolist()
    lines = _rows_upwards(content[-_TAIL_BYTES:], dialect)
    for row, line in zip(range(len(labelled) - 1, min(last, default=len(labelled)) - 1, -1), lines):
        if row in last and (word := _CELL.search(line)) and _is_alone(word[1], content, line):
            columns = list(columns)
            if any(_fits(word, column[row], column[:row]) for column in columns):
                return row
    return None


def _is_alone(word: str, content: bytes, line: str) -> bool:
    cell = re.compile(rf"(?m)(?:^|{_EDGE}) *{re.escape(word)}{_CELL_END}".encode())
    return len(cell.findall(content)) <= len(cell.findall(line.encode()))


def _fits(word: re.Match[str], own: float, above: Any) -> bool:
    above = above[np.isfinite(above)]
    if len(above) < 2 or own in above:
        return False
    is_sum = not word["mean"] and _may_be_sum(own, above)
    return is_sum or (not word["sum"] and _may_be_mean(own, above))


def _rows_upwards(tail: bytes, dialect: Dialect) -> Iterator[str]:
    for line in reversed(tail.rsplit(b"\n", _LAST_LINES)[1:]):
        if any(dialect.rows(text := line.decode(errors="replace").strip(), strict=False)):
            yield text


def _may_be_sum(own: float, above: np.ndarray) -> bool:
    """Earlier chunks may add to it."""
    return bool(abs(own) > np.abs(above).max() or np.isclose(own, above.sum(), 1e-3))


def _may_be_mean(own: float, above: np.ndarray) -> bool:
    """Of all the rows, or of those above a row of totals."""
    return bool(np.isclose(own, [above.mean(), above[:-1].mean()], 0.02).any())
