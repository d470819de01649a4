"""Tells a spreadsheet's last row of totals or averages from a row of data."""

import re
from collections.abc import Iterable

import numpy as np

from fedtf.pipelines.columns import Coded, Column

_SUM = "(grand |sub-?)?total[es]?|totaal|sum|summe|somme|gesamt(ergebnis)?|合计|总计|合計|итого"
_EDGE = r'[,;|\t"]'
_CELL = re.compile(rf"(?i)(?:^|{_EDGE}) *((?P<sum>{_SUM})|average|avg|mean):? *($|{_EDGE}| [-0-9])")
_TAIL_BYTES = 2**18


def ends_in_total(content: bytes, columns: Iterable[Column]) -> bool:
    """The last row has a word for it that no other has, and a number that fits the word."""
    last = content[-_TAIL_BYTES:].rstrip(b"\r\n\t ,;|").rpartition(b"\n")[2]
    word = _CELL.search(last.decode(errors="replace"))
    if not word or content.count(word[1].encode()) > last.count(word[1].encode()):
        return False
    fits = _may_be_sum if word["sum"] else _may_be_mean
    numbers = (column for column in columns if not isinstance(column, Coded))
    ends = ((column[-1], column[:-1][np.isfinite(column[:-1])]) for column in numbers)
    return any(len(above) > 1 and own not in above and fits(own, above) for own, above in ends)


def _may_be_sum(own: float, above: np.ndarray) -> bool:
    """Earlier chunks may add to it."""
    return bool(abs(own) > np.abs(above).max() or np.isclose(own, above.sum(), 1e-3))


def _may_be_mean(own: float, above: np.ndarray) -> bool:
    """Of all the rows, or of those above a row of totals."""
    return bool(np.isclose(own, [above.mean(), above[:-1].mean()], 0.02).any())
