"""Users' own tables: decides from the first file what each column is, and finds it in the rest."""

import re
from collections import Counter
from collections.abc import Hashable
from functools import cache, cached_property, partial

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import find, lookup, numbered, plain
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
        self.names, self.unnamed = _column_names(text, head)
        self._positions = numbered(self.names)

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

    def has_only_separators_last(self) -> bool:
        """In a file with no header, where nothing else tells such a margin from a column."""
        return self.head.header is None and not any(row[-1] for row in self._rows)

    @cached_property
    def _rows(self) -> list[list[str]]:
        return self.head.sample(self.text)[:2000]


def csv(request: Request) -> Source:
    values = request.values
    found, notes = text_files(request, r"\.(csv|tsv|tab|txt|dat|data|test)")
    files: list[_File] = []
    for split, text in found:
        head = files[-1].head.of_another(text, values.decimal) if files else None
        head = head or read_head(text, values.label or "label", values.decimal)
        files.append(_File(split, text, head))
    first, names = files[0], files[0].names
    if values.label is None and lookup("label", names) is None:
        raise FedtfError(f"{first.name}: name the label with --label: {', '.join(names[:40])}.")

    def named(given: str, among: list[str] = names) -> str:
        return among[find(given, among, f"column of {first.name}:")]

    margin = names[-1:] if all(file.has_only_separators_last() for file in files) else []
    label = named(values.label or "label", names[: len(names) - len(margin)])
    owners = {given: named(given) for given in request.owner_columns}
    # Columns that the first file lacks can only be dropped.
    distinct = dict.fromkeys(name for file in files for name in file.names)
    spare = [name for name in distinct if first.place_of(name) is None]
    dropped = {
        name
        for given in (*values.drop, *margin)
        for name in [own for own in spare if plain(own) == plain(given)] or [named(given)]
    }
    categorical = set(map(named, values.categorical))
    if label in dropped or label in owners.values():
        raise FedtfError(f"{label!r} is the label, so it cannot be dropped, client or group.")
    unused = {label, *owners.values(), *dropped, *(first.unnamed - categorical)}
    features = [name for name in names if name not in unused]
    if not features:
        raise FedtfError(f"{first.name} has no column left to use as a feature.")
    texts = {*categorical, *owners.values()}
    texts |= {name for name in (*features, label) if name not in texts and _is_text(name, files)}

    def table(file: _File) -> Table:
        def cell(name: str) -> Cell:
            return Cell(file.position(name), name, name in texts)

        for name in sorted(set(file.names) - file.unnamed - dropped):
            first.position(name)
        return Table(
            dialect=file.head.dialect,
            width=file.head.width,
            features=tuple(map(cell, features)),
            label=cell(label),
            keys={given: cell(name) for given, name in owners.items()},
            margin=tuple(Cell(file.position(name), name, True) for name in margin),
            fold_case=values.letter_case == "fold",
            may_round=values.dtype is not None,
            header=file.head.telling_header,
        )

    # Files that are alike share their table, since Beam pickles the source many times over.
    alike: dict[Hashable, Table] = {}

    def with_table(file: _File) -> Text:
        kind = file.head.dialect, file.head.telling_header, *file.names, frozenset(file.unnamed)
        if kind not in alike:
            alike[kind] = table(file)
        return Text(file.split, alike[kind], file.text, file.head.skip_lines)

    notes += [f"{f.text.file.basename}: skipped the title." for f in files if f.head.title_rows]
    if left_out := [
        name for name in names + spare if name in dropped | (first.unnamed - categorical)
    ]:
        notes.append(f"Dropped {count_of(len(left_out), 'column')}: {', '.join(left_out)}.")
    return Source(
        parts=parts_of(map(with_table, files)),
        schema={"column_names": tuple(features)},
        from_text=True,
        vouched=frozenset(at for at, name in enumerate(features) if name in categorical),
        is_label_vouched=label in categorical,
        notes=tuple(notes),
    )


def _is_text(name: str, files: list[_File]) -> bool:
    """Asks the first file that has any value in the column."""
    for file in files:
        if sample := file.sample(name):
            return 2 * sum(file.head.dialect.number(c) is None for c in sample) >= len(sample)
    return False


def _column_names(text: TextFile, head: Head) -> tuple[list[str], set[str]]:
    """Each column's name, and the columns that are only an index or an empty margin."""
    if head.header is None:
        return list(map(str, range(head.width))), set()
    header, sample = list(head.header), cache(partial(head.sample, text))
    while len(header) > head.width and not header[-1]:
        header.pop()
    if len(header) == head.width - 1:
        # Either each row ends in a separator, or R has written row names under no heading.
        header.insert(0 if any(row[-1] for row in sample()) else len(header), "")
    if len(header) != head.width:
        raise FedtfError(
            f"{text.file}, line {head.skip_lines}: the header has {len(header)} fields, and the "
            f"rows have {head.width}."
        )
    blank = [at for at, name in enumerate(header) if re.fullmatch(r"(Unnamed: \d+)?", name)]
    unnamed = {at for at in blank if at == 0 or not any(row[at] for row in sample())}
    names = [name or f"column {at}" for at, name in enumerate(header)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise FedtfError(f"{text.file} has {count} columns named {name!r}. Rename them.")
    return names, {names[at] for at in unnamed}
