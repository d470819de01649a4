"""A user's list of rows or owners: an array, a .npy file, or a text file with one value a line."""

import re
import unicodedata
from itertools import takewhile

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.options import UserArray
from fedtf.pipelines.sources.dialect import Dialect
from fedtf.pipelines.sources.files import SourceFile
from fedtf.pipelines.sources.text import TextFile
from fedtf.records import storage
from fedtf.records.missing import MISSING_NUMBER

_SEPARATORS = ",;\t"
_INDEXED = re.compile(f'"?([0-9]+)"?[{_SEPARATORS}] *(.*)')


def user_array(given: UserArray, what: str, may_name: bool = False) -> np.ndarray:
    """If it `may_name` things, a list with numbers such as 007 is text."""
    try:
        array = _read(str(given), may_name) if storage.is_location(given) else np.asarray(given)
    except (OSError, ValueError, OverflowError, MemoryError) as error:
        raise FedtfError(f"{what} cannot be read: {error}") from None
    if array.ndim != 1:
        raise FedtfError(f"{what} must be a flat list, and has the shape {array.shape}.")
    return array.astype(str) if array.dtype == object else array


def is_text_file(given: UserArray) -> bool:
    return storage.is_location(given) and not _is_npy(SourceFile.at(str(given), str(given)))


def _is_npy(file: SourceFile) -> bool:
    with file.open() as stream:
        return stream.read(6) == b"\x93NUMPY"


def _read(path: str, may_name: bool) -> np.ndarray:
    file = SourceFile.at(path, path)
    if _is_npy(file):
        with file.open() as stream:
            return np.load(stream, allow_pickle=False)
    lines = TextFile.open(file).whole().splitlines()
    lines = [kept for line in lines if (kept := line.strip().rstrip(_SEPARATORS + " "))]
    if all(map(str.isdecimal, lines)):
        return np.array(lines).astype(str if may_name and _has_zeros_first(lines) else np.int64)
    lines = _without_index(lines)
    cleaned = {line: _unquoted(line) for line in set(lines)}
    cells = [cleaned[line] for line in lines]
    numbers = {cell: _whole_number(cell) for cell in dict.fromkeys(cells)}
    # A first line that recurs is no title: its second use is among the rest, and not a number.
    title = list(takewhile(_may_be_title, numbers))
    found = [numbers[cell] for cell in cells[len(title) :]]
    if len(found) > len(title) and None not in found:
        cells = cells[len(title) :]
        return (
            np.array(cells) if may_name and _has_zeros_first(cells) else np.array(found, np.int64)
        )
    if len(cleaned) == len(lines) > 2 and 2 * sum(map(_has_columns, lines)) > len(lines):
        raise FedtfError(f"{path} has several columns, as in {lines[-1][:40]!r}. Save only one.")
    return np.array(cells, str)


def _has_zeros_first(cells: list[str]) -> bool:
    return any(re.fullmatch("0[0-9]+", cell) for cell in set(cells))


def _without_index(lines: list[str]) -> list[str]:
    """Without the row numbers that pandas and R put first, and the header above them."""
    rows = lines[1:] if re.match(rf"\D*[{_SEPARATORS}]", lines[0]) else lines
    found = list(takewhile(bool, map(_INDEXED.fullmatch, rows)))
    places = [int(match[1]) for match in found if match]
    is_index = len(rows) > 1 and places in ([*range(len(rows))], [*range(1, len(rows) + 1)])
    return [match[2] for match in found if match] if is_index else lines


def _has_columns(line: str) -> bool:
    return not set(_SEPARATORS + " ").isdisjoint(re.sub('"[^"]*"', "", line))


def _unquoted(cell: str) -> str:
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        cell = cell[1:-1].replace('""', '"').strip()
    return unicodedata.normalize("NFC", cell)


def _whole_number(cell: str) -> int | None:
    """Also as `np.savetxt` and spreadsheets write one: `3.0e+00`, `1,234`."""
    if cell.isdecimal():
        return int(cell)
    number = float(Dialect(",").number(cell) or "nan")
    return int(number) if number.is_integer() and 0 <= number < 2**53 else None


def _may_be_title(cell: str) -> bool:
    """Not a damaged number, such as `about 5` or a spreadsheet's `#REF!`."""
    return cell not in MISSING_NUMBER and not re.search(r"(?i)\d|^#.*[!?]$|^\W?inf(inity)?$", cell)
