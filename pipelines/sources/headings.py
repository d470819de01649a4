"""One table's columns: their names, and those that only come from how it was saved."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice, takewhile
from operator import not_

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import find, is_position, near_places, numbered, plain
from fedtf.pipelines.sources.dialect import Head
from fedtf.pipelines.sources.text import TextFile
from fedtf.records.missing import MISSING_NUMBER

# What pandas calls an index that it has read back, once or several times.
_OLD_INDEX = re.compile(r"Unnamed: 0(\.\d+)*(_[xy])?")


class TableFile:
    def __init__(self, split: str, text: TextFile, head: Head) -> None:
        self.split, self.text, self.head, self.name = split, text, head, text.file.name
        self.dialect = head.dialect  # Its decimal mark waits until the columns' roles are known.
        self.names, blank, self._index = _column_names(text, head)
        self._positions = numbered(self.names)
        self.margins = self.empty_among(blank)

    @property
    def unnamed(self) -> set[str]:
        return self.margins | self._index

    def place_of(self, name: str) -> int | None:
        """As `lookup`, which is too slow to call for each of many columns."""
        return self._positions[name] if name in self._positions else self._near.get(plain(name))

    def position(self, name: str) -> int:
        if (found := self.place_of(name)) is None:
            raise FedtfError(
                f"{self.name} lacks the column {name!r}, which another file has. Add it, or name "
                "it in --drop."
            )
        return found

    def sample(self, name: str) -> list[str]:
        at = self.position(name)
        return [row[at] for row in self._rows if row[at] not in MISSING_NUMBER]

    def empty_among(self, names: Iterable[str]) -> set[str]:
        """In the first rows, of which no more are parsed than it takes to tell."""
        empty, rows = set(names), self.head.sample(self.text)
        while empty and (row := next(rows, None)):
            empty = {name for name in empty if not row[self._positions[name]]}
        return empty

    def named(self, given: str, may_be_empty: bool = False) -> str:
        """A column's name, for a name or a position as the user gave it."""
        is_counted = is_position(given) and given not in self.names
        if is_counted and not -len(self.names) <= int(given) < len(self.names):
            raise FedtfError(
                f"{self.name} has no column {given}. Cut at each {self.head.dialect.separator!r} "
                f"it has {len(self.names):,}, counted from 0."
            )
        name = self.names[find(given, self.names, f"column of {self.name}:")]
        unnamed = self.unnamed
        shown = [other for other in self.names if other not in unnamed]
        if not (is_counted and -len(shown) <= int(given) < len(shown)):
            return name
        other = shown[int(given)]
        if other != name and (may_be_empty or name not in self.margins):
            raise FedtfError(
                f"{self.name} has a column with no heading, so the position {given} may mean "
                f"{name!r} or {other!r}. Give the name."
            )
        return other

    def check_counts_alike(self, given: str, features: list[str]) -> None:
        """A partitioner counts among the features, and the other options in the file."""
        if is_position(given) and given not in features:
            feature, own = features[find(given, features, "feature")], self.named(given)
            if feature != own:
                raise FedtfError(
                    f"Not all columns of {self.name} are features, so the position {given} may "
                    f"mean {own!r} or {feature!r}. Give the name."
                )

    @cached_property
    def _near(self) -> dict[str, int]:
        return near_places(self.names)

    @cached_property
    def _rows(self) -> list[list[str]]:
        return list(islice(self.head.sample(self.text), 2000))


def _column_names(text: TextFile, head: Head) -> tuple[list[str], set[str], set[str]]:
    """Each column's name, the names that stand for a blank heading, and those of an index."""
    if head.header is None:
        return list(map(str, range(head.width))), set(), set()
    header = list(head.header)
    while len(header) > head.width and not header[-1]:
        header.pop()
    if len(header) == head.width - 1:
        # Either each row ends in a separator, or R has written row names under no heading.
        header.insert(0 if any(row[-1] for row in head.sample(text)) else len(header), "")
    if len(header) != head.width:
        raise FedtfError(
            f"{text.file}, line {head.skip_lines}: the header has {len(header)} fields, and the "
            f"rows have {head.width}."
        )
    blank = [at for at, name in enumerate(header) if re.fullmatch(r"(Unnamed: \d+)?", name)]
    names = [name or f"column {at}" for at, name in enumerate(header)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise FedtfError(f"{text.file} has {count} columns named {name!r}. Rename them.")
    levels = max(len(list(takewhile(not_, header))), int(0 in blank))
    index = {*names[:levels], *filter(_OLD_INDEX.fullmatch, names)}
    return names, {names[at] for at in blank}, index
