"""Tells a table's header from its title and its data, given the cells of its first rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from fedtf.pipelines.columns import is_position, lookup
from fedtf.pipelines.sources.numbers import may_be_number
from fedtf.records.missing import MISSING_NUMBER

_PLAIN_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)", re.I)
_WHOLE = re.compile(r"-?[0-9]{1,18}")
_YEAR = re.compile(r"(19|20)[0-9]{2}")
_UNDERLINE = re.compile(r":?-+:?|=+")
_TELLING_ROWS = 20


def names_label(label: str, cells: list[str], width: int) -> bool:
    is_wide = len(cells) >= max(width - 1, 2)
    is_name = not is_position(label) or (_YEAR.fullmatch(label) and int(label) > width)
    return bool(is_wide and is_name) and lookup(label, cells) is not None


def first_row(rows: list[list[str]], width: int, label: str) -> int:
    """The header's place among the rows, or the first data row's."""
    filled = [sum(map(bool, cells)) for cells in rows]
    first = next((n for n, count in enumerate(filled) if count > max(1, width // 2)), 0)
    for place, cells in enumerate(rows):
        if names_label(label, cells, width) and (place <= first or not has_numbers(cells)):
            return place
    return first


def fits(cells: list[str], rows: list[list[str]], width: int) -> bool:
    """Whether a mostly empty row is data and no title: one of its cells suits its column."""
    return len(cells) == width and any(
        cell and (cell in column or (may_be_number(cell) and any(map(may_be_number, column))))
        for cell, *column in zip(cells, *rows)
    )


def starts_with_an_underline(rows: list[list[str]]) -> bool:
    """Dashes that recur further down are values."""
    marks = set(rows[0]) - {""} if rows else set()
    is_drawn = all(map(_UNDERLINE.fullmatch, marks)) and any(len(mark) > 2 for mark in marks)
    return is_drawn and all(marks.isdisjoint(cells) for cells in rows[1:])


def has_numbers(cells: Sequence[str]) -> bool:
    return any(_PLAIN_NUMBER.fullmatch(cell.replace(",", ".")) for cell in cells)


def _counts_from_0(cells: list[str]) -> bool:
    """As the header that pandas writes for an array."""
    named = [cell for cell in cells if cell]
    return len(named) > 2 and named == [str(place) for place in range(len(named))]


def _rises_evenly(cells: list[str]) -> bool:
    numbers = [int(cell) for cell in cells if _WHOLE.fullmatch(cell)]
    steps = {b - a for a, b in pairwise(numbers)}
    return len(numbers) == len(cells) > 2 and len(steps) == 1 and min(steps) > 0


def _in_range(top: list[str], below: list[list[str]]) -> Iterator[bool]:
    """For each cell, whether its column has only whole numbers, and they reach it."""
    for cell, *column in zip(top, *below):
        known = [other for other in column if other not in MISSING_NUMBER]
        whole = [int(other) for other in known if _WHOLE.fullmatch(other)]
        yield len(whole) == len(known) > 0 and min(whole) <= int(cell) <= max(whole)


def _has_years_for_names(top: list[str], below: list[list[str]]) -> bool:
    """Its only numbers are years, above columns that are mostly something else."""
    words = ["" if _YEAR.fullmatch(cell) else cell for cell in top]
    under = [
        [other for other in column if other]
        for cell, *column in zip(top, *below)
        if _YEAR.fullmatch(cell)
    ]
    are_alone = all(2 * len(list(filter(_YEAR.fullmatch, own))) < len(own) for own in under)
    return bool(under) and are_alone and looks_like_header(words, below)


def may_be_numbered_header(top: list[str], below: list[list[str]]) -> bool:
    """Such as `0,1,2` where it would suit the columns, or years where they would not."""
    if _has_years_for_names(top, below):
        return True
    if not _rises_evenly(top):
        return False
    if _counts_from_0(top):
        return all(_in_range(top, below))
    is_alone = len(below) >= _TELLING_ROWS and not _rises_evenly(below[0])
    return is_alone and not any(_in_range(top, below))


def looks_like_header(top: list[str], below: list[list[str]]) -> bool:
    if _counts_from_0(top):
        return not may_be_numbered_header(top, below)
    recurs = any(cell and cell == above for cells in below for cell, above in zip(cells, top))
    return not has_numbers(top) and not recurs


def starts_with_a_header(rows: list[list[str]]) -> bool:
    """Among columns that are all text, nothing else would keep it from becoming a row."""
    if len(rows) < _TELLING_ROWS or sum(cell not in MISSING_NUMBER for cell in rows[0]) < 2:
        return False
    stands_out = (looks_like_header(rows[n], rows[:n] + rows[n + 1 :]) for n in range(10))
    return next(stands_out) and not any(stands_out)
