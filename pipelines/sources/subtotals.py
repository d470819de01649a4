"""Tells a report's rows such as `Oslo Total` from data, such as `Total knee replacement`."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import pyarrow as pa

from fedtf.pipelines.columns import Coded
from fedtf.pipelines.sources.totals import SUM_WORDS

_WORDS = rf"{SUM_WORDS}|totals|\pL*(summe|ergebnis)|insgesamt"
_NAME = rf"(?i)(^|\PL)({_WORDS})($|\PL)|^all$|[小合总集][计計]|汇总"
_TELLING = 3  # sums, or terms of fewer
_ROUNDING = 0.02
_ENOUGH_ROWS = 64  # named ones, to judge a common name by


def named_as_totals(texts: Iterable[Coded], rows: int) -> np.ndarray:
    is_named = np.zeros(rows, bool)
    for text in texts:
        from pyarrow import compute  # Slow to import, and only tables with text need it.

        fits = np.asarray(compute.match_substring_regex(pa.array(text.names, pa.string()), _NAME))
        if fits.any():
            is_named |= np.append(fits, False)[text.codes]
    return is_named


def row_of_subtotals(
    is_named: np.ndarray, labelled: np.ndarray, numbers: Iterable[np.ndarray]
) -> int | None:
    """The first named row that adds up the rows above it, or else those below."""
    if not (is_named & labelled).any():
        return None
    if len(late := np.flatnonzero(is_named)[_ENOUGH_ROWS:]):
        is_named, labelled = is_named[: late[0]], labelled[: late[0]]
    for column, way in product((own[: len(labelled)] for own in numbers), (1, -1)):
        if len(found := _sums(is_named[::way], labelled[::way], column[::way])):
            return int(np.arange(len(column))[::way][found].min())
    return None


def _sums(is_named: np.ndarray, labelled: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Those that add up all before them, or all since the last one, if that is no chance."""
    rows = np.flatnonzero(is_named)
    terms = np.where(np.isfinite(column) & ~is_named, column, 0)
    before = np.cumsum(terms)[rows], np.cumsum(terms != 0)[rows]
    since = tuple(np.diff(part, prepend=0) for part in before)
    fits = [np.isclose(column[rows], sums, _ROUNDING) & (n > 1) for sums, n in (since, before)]
    found: np.ndarray = rows[(fits[0] | fits[1]) & labelled[rows]]
    if 2 * len(found) <= labelled[rows].sum():
        return found[:0]
    ends_the_table = before[1][-1] >= _TELLING and not labelled[found[-1] + 1 :].any()
    return found if len(found) >= _TELLING or ends_the_table else found[:0]
