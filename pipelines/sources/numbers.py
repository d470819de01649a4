"""Numbers as people write them: with either decimal mark, thousands separators or a true minus."""

import re
from functools import cache, lru_cache

import pyarrow as pa

from fedtf.records.missing import MISSING_NUMBER

_MINUS = "\u2212"
_STARTS_NUMBER = re.compile(r"[-+−.,\diI]")


def as_python(cell: str, decimal: str) -> str | None:
    """The cell as Python spells a number, or None if it is not one."""
    return cell.translate(_respelling(decimal)) if _pattern(decimal).fullmatch(cell) else None


def as_floats(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """The same for a column, with nulls where values are missing. Other words are a ValueError."""
    from pyarrow import compute  # Which takes 50 ms.

    cells = compute.utf8_trim_whitespace(cells)
    cells = compute.if_else(compute.is_in(cells, pa.array(MISSING_NUMBER)), None, cells)
    are_numbers = compute.match_substring_regex(cells, f"^({_pattern(decimal).pattern})$")
    if compute.all(are_numbers).as_py() is False:
        raise ValueError("A cell is not a number.")
    for old, new in _respelling(decimal).items():
        cells = compute.replace_substring(cells, chr(old), new)
    return cells.cast(pa.float64())


def _grouping_marks(decimal: str) -> str:
    return ("," if decimal == "." else ".") + " '\u00a0\u202f"


@cache
def _pattern(decimal: str) -> re.Pattern[str]:
    sign, mark = f"[-+{_MINUS}]?", f"[{decimal}]"
    plain = f"([0-9]+({mark}[0-9]*)?|{mark}[0-9]+)([eE]{sign}[0-9]+)?"
    grouped = f"[1-9][0-9]{{0,2}}([{_grouping_marks(decimal)}][0-9]{{3}})+({mark}[0-9]*)?"
    return re.compile(f"{sign}({plain}|{grouped}|(?i:inf(inity)?))", re.ASCII)


@cache
def _respelling(decimal: str) -> dict[int, str]:
    changes = dict.fromkeys(_grouping_marks(decimal), "") | {decimal: ".", _MINUS: "-"}
    return {ord(old): new for old, new in changes.items() if old != new}


def may_be_number(cell: str) -> bool:
    """With either decimal mark, and the digits of any script."""
    return bool(_STARTS_NUMBER.match(cell) and decimal_marks(re.sub(r"\d", "1", cell)))


@lru_cache(maxsize=4096)
def decimal_marks(cell: str) -> str:
    """Those with which the cell is a number."""
    return "".join(mark for mark in ".," if as_python(cell, mark))
