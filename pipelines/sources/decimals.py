"""Which mark tables have before their decimals, where a wrong guess is wrong a thousandfold."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from fedtf.pipelines.sources.dialect import Dialect, Head
from fedtf.pipelines.sources.numbers import decimal_marks
from fedtf.pipelines.sources.text import TextFile

_ALIKE = str.maketrans("23456789", "1" * 8)  # Only a zero can change how a number is read.
_TWO_POINTS = re.compile(r"\.[0-9]{3}\.")


class Sample:
    """A file's first rows, in the columns at `places`, which hold numbers."""

    def __init__(self, text: TextFile, head: Head, places: Iterable[int]) -> None:
        self._text, self._head, self._places = text, head, places
        self.separator = head.dialect.separator
        has_commas = ('"' if self.separator == "," else ",") in text.head
        self.may_mean_comma = has_commas or _TWO_POINTS.search(text.head) is not None

    @cached_property
    def telling(self) -> set[str]:
        return self._with_one_mark(self._places)

    def hints(self) -> set[str]:
        """From any column, even one that is dropped."""
        return self._with_one_mark(range(self._head.width))

    def _with_one_mark(self, places: Iterable[int]) -> set[str]:
        """The spellings that are a number with only one of the marks."""
        if not (self.may_mean_comma or "." in self._text.head):
            return set()  # Without a look at each cell, which counts where there are many files.
        found, places = set(), list(places)
        for row in self._head.sample(self._text):
            marked = {cell for at in places if "," in (cell := row[at]) or "." in cell}
            spellings = {cell.translate(_ALIKE) for cell in marked}
            found |= {cell for cell in spellings if len(decimal_marks(cell)) == 1}
            if found and not self.may_mean_comma:
                break
        return found


def dialects_of(samples: Sequence[Sample], given: str | None) -> list[Dialect]:
    """A file whose own numbers do not tell follows the others with its separator."""
    if given:
        return [Dialect(sample.separator, "," if given == "comma" else ".") for sample in samples]
    alike: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        alike[sample.separator].append(sample)

    @cache
    def of_others(separator: str) -> Dialect | None:
        shown = [other.telling for other in alike[separator] if other.telling]
        if len({_shown(separator, telling).decimal for telling in shown}) > 1:
            return Dialect(separator, ".", ".,")
        return _guessed(separator, shown[0]) if shown else None

    def of_file(sample: Sample) -> Dialect:
        if sample.separator == "," and not sample.may_mean_comma:
            return Dialect(",")
        if sample.telling:
            return _shown(sample.separator, sample.telling)
        return of_others(sample.separator) or _guessed(sample.separator, sample.hints())

    return list(map(of_file, samples))


def _guessed(separator: str, hints: set[str]) -> Dialect:
    """Other files or dropped columns can show a mark to be decimal, but make no thousands."""
    if hints and _shown(separator, hints).decimal == ",":
        return Dialect(separator, ",", ".")
    if separator == ";" and not hints:
        return Dialect(";", ".", ".,")  # There 1.234 is as likely to be a German thousand.
    return Dialect(separator, ".", "" if separator == "," else ",")


def _shown(separator: str, telling: set[str]) -> Dialect:
    """An unusual mark may come from a column of codes, so it alone makes no thousands of others."""
    by_comma = {cell for cell in telling if decimal_marks(cell) == ","}
    is_comma = 2 * len(by_comma) > len(telling)
    mark, other, own = (",", ".", by_comma) if is_comma else (".", ",", telling - by_comma)
    is_sure = is_comma == (separator == ";") or any(other in cell for cell in own)
    return Dialect(separator, mark, "" if is_sure else other)
