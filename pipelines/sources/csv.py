"""Users' own tables: decides from the first file what each column is, and finds it in the rest."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import islice, takewhile

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import find, is_position, lookup, numbered, plain
from fedtf.pipelines.sources.base import Request, Source
from fedtf.pipelines.sources.dialect import Head, read_head
from fedtf.pipelines.sources.short_files import Text, parts_of
from fedtf.pipelines.sources.table import Cell, Table
from fedtf.pipelines.sources.text import TextFile
from fedtf.pipelines.sources.text_files import text_files
from fedtf.records.missing import MISSING_NUMBER
from fedtf.terminal import count_of


class _File:
    def __init__(self, split: str, text: TextFile, head: Head) -> None:
        self.split, self.text, self.head, self.name = split, text, head, text.file.name
        self.names, blank = _column_names(text, head)
        self._positions = numbered(self.names)
        # Columns that come from how the file was saved: empty ones, and an index.
        self.margins, self._index = self.empty_among(blank), blank & {self.names[0]}

    @property
    def unnamed(self) -> set[str]:
        return self.margins | self._index

    def place_of(self, name: str) -> int | None:
        return self._positions[name] if name in self._positions else lookup(name, self.names)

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
    def _rows(self) -> list[list[str]]:
        return list(islice(self.head.sample(self.text), 2000))


def csv(request: Request) -> Source:
    values = request.values
    found, notes = text_files(request, r"\.(csv|tsv|tab|txt|dat|data|test)")
    files: list[_File] = []
    for split, text in found:
        head = files[-1].head.of_another(text, values.decimal) if files else None
        head = head or read_head(text, values.label or "label", values.decimal)
        files.append(_File(split, text, head))
    _mark_empty_ends([file for file in files if file.head.header is None])
    first, names, named = files[0], files[0].names, files[0].named
    if values.label is None and lookup("label", names) is None:
        raise FedtfError(f"{first.name}: name the label with --label: {', '.join(names[:40])}.")

    label = named(values.label or "label")
    owners = {given: named(given) for given in request.owner_columns}
    # Columns that the first file lacks can only be dropped.
    distinct = dict.fromkeys(name for file in files for name in file.names)
    spare = [name for name in distinct if first.place_of(name) is None]
    dropped = {
        name
        for given in values.drop
        for name in [own for own in spare if plain(own) == plain(given)]
        or [named(given, may_be_empty=True)]
    }
    categorical = set(map(named, values.categorical))
    if label in dropped or label in owners.values():
        raise FedtfError(f"{label!r} is the label, so it cannot be dropped, client or group.")
    ignored = dropped | (first.unnamed - categorical)
    unused = {label, *owners.values(), *ignored}
    features = [name for name in names if name not in unused]
    if not features:
        raise FedtfError(f"{first.name} has no column left to use as a feature.")
    for given in set(request.key_columns) - set(owners):
        first.check_counts_alike(given, features)
    chosen = {label, *features, *owners.values(), *dropped}
    texts = {*categorical, *owners.values()}
    texts |= {name for name in (*features, label) if name not in texts and _is_text(name, files)}

    def table(file: _File) -> Table:
        def cell(name: str) -> Cell:
            return Cell(file.position(name), name, name in texts)

        for name in sorted(set(file.names) - file.unnamed - dropped):
            first.position(name)
        margins = file.margins | (first.margins & set(file.names) - file.unnamed)
        return Table(
            dialect=file.head.dialect,
            width=file.head.width,
            features=tuple(map(cell, features)),
            label=cell(label),
            keys={given: cell(name) for given, name in owners.items()},
            margins=tuple(
                Cell(file.position(name), name, True) for name in sorted(margins - chosen)
            ),
            fold_case=values.letter_case == "fold",
            may_round=values.dtype is not None,
            header=file.head.telling_header,
        )

    # Files that are alike share their table, since Beam pickles the source many times over.
    alike: dict[Hashable, Table] = {}

    def with_table(file: _File) -> Text:
        kind = file.head.dialect, file.head.telling_header, *file.names
        kind += frozenset(file.unnamed), frozenset(file.margins)
        if kind not in alike:
            alike[kind] = table(file)
        return Text(file.split, alike[kind], file.text, file.head.skip_lines)

    notes += [f"{f.text.file.basename}: skipped the title." for f in files if f.head.title_rows]
    if left_out := [name for name in names + spare if name in ignored]:
        notes.append(f"Dropped {count_of(len(left_out), 'column')}: {', '.join(left_out)}.")
    return Source(
        parts=parts_of(map(with_table, files)),
        schema={"column_names": tuple(features)},
        from_text=True,
        vouched=frozenset(at for at, name in enumerate(features) if name in categorical),
        is_label_vouched=label in categorical,
        notes=tuple(notes),
    )


def _mark_empty_ends(headless: list[_File]) -> None:
    """With no header, only all files together tell separators after each row from a column."""
    if headless:
        empty = set.intersection(*(file.empty_among(file.names) for file in headless))
        ends = set(takewhile(empty.__contains__, reversed(headless[0].names[1:])))
        for file in headless:
            file.margins |= ends


def _is_text(name: str, files: list[_File]) -> bool:
    """Asks the first file that has any value in the column."""
    for file in files:
        if sample := file.sample(name):
            return 2 * sum(file.head.dialect.number(c) is None for c in sample) >= len(sample)
    return False


def _column_names(text: TextFile, head: Head) -> tuple[list[str], set[str]]:
    """Each column's name, and the names that stand for a blank heading."""
    if head.header is None:
        return list(map(str, range(head.width))), set()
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
    return names, {names[at] for at in blank}
