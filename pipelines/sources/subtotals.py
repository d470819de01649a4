"""Tells a report's rows such as `Oslo Total` from data, such as `Total knee replacement`."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fedtf.pipelines.columns import Coded
from fedtf.pipelines.sources.totals import SUM_WORDS

_NAME = (
    rf"(?i)(^|\PL)({SUM_WORDS}|totals|\pL*(summe|ergebnis)|insgesamt)($|\PL)|小计|小計|汇总|集計"
)
_TELLING_ROWS = 3


def named_as_totals(texts: Iterable[Coded], rows: int) -> np.ndarray:
    is_named = np.zeros(rows, bool)
    for text in texts:
        fits = np.asarray(compute.match_substring_regex(pa.array(text.names, pa.string()), _NAME))
        if fits.any():
            is_named |= np.append(fits, False)[text.codes]
    return is_named


def row_of_subtotals(
    is_named: np.ndarray, labelled: np.ndarray, numbers: Iterable[np.ndarray]
) -> int | None:
    """The first that adds up, if most do in one column. One or two must also end the table."""
    rows = np.flatnonzero(is_named)
    if not (is_data := labelled[rows]).any():
        return None
    for column in numbers:
        found = rows[_are_sums(column, rows) & is_data]
        is_most = 2 * len(found) > is_data.sum()
        if is_most and (len(found) >= _TELLING_ROWS or not labelled[found[-1] + 1 :].any()):
            return int(found[0])
    return None


def _are_sums(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whether each of `rows` is that of the values since the one before, or of all above it."""
    terms = np.where(np.isfinite(column), column, 0)
    terms[rows] = 0
    above = np.cumsum(terms)[rows], np.cumsum(terms != 0)[rows]
    since = tuple(np.diff(part, prepend=0) for part in above)
    fits = [np.isclose(column[rows], sums, 1e-6) & (counts > 1) for sums, counts in (since, above)]
    return fits[0] | fits[1]
