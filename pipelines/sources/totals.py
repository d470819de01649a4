"""Tells a spreadsheet's last row of totals or averages from a row of data."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from fedtf.pipelines.columns import Coded, Column
from fedtf.pipelines.sources.dialect import Dialect

_SUM = "(grand |sub-?)?total[es]?|totaal|sum|summe|somme|gesamt(ergebnis)?|合计|总计|合計|итого"
_EDGE = r'[,;|\t"]'
# pandas calls both kinds "All".
_WORD = rf"(?P<sum>{_SUM})|(?P<mean>average|avg|mean)|^(?-i:All)"
_CELL = re.compile(rf"(?i)(?:^|{_EDGE}) *({_WORD}):? *($|{_EDGE}| [-0-9])")
_TAIL_BYTES, _LAST_LINES = 2**18, 2000  # A spreadsheet may end in many empty rows.


def ends_in_total(content: bytes, dialect: Dialect, notes: int, columns: Iterable[Column]) -> bool:
    """The last row but `notes` has a word for it that no other has, and a number that fits."""
    last = next(islice(_rows_upwards(content[-_TAIL_BYTES:], dialect), notes, None), "")
    word = _CELL.search(last)
    if not word or content.count(word[1].encode()) > last.count(word[1]):
        return False
    numbers = (column for column in columns if not isinstance(column, Coded))
    ends = ((column[-1], column[:-1][np.isfinite(column[:-1])]) for column in numbers)
    return any(
        (not word["mean"] and _may_be_sum(own, above))
        or (not word["sum"] and _may_be_mean(own, above))
        for own, above in ends
        if len(above) > 1 and own not in above
    )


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
