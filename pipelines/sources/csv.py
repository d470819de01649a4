"""Users' own tables: decides from the first file what each column is, and finds it in the rest."""

from collections.abc import Callable, Hashable
from itertools import takewhile

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import lookup, plain
from fedtf.pipelines.sources.base import Request, Source
from fedtf.pipelines.sources.decimals import Sample, dialects_of
from fedtf.pipelines.sources.dialect import read_head
from fedtf.pipelines.sources.headings import TableFile
from fedtf.pipelines.sources.numbers import decimal_marks
from fedtf.pipelines.sources.short_files import Text, parts_of
from fedtf.pipelines.sources.splits import SPLIT_SUFFIXES
from fedtf.pipelines.sources.table import Cell, Table
from fedtf.pipelines.sources.text_files import most_shared, pools_files, text_files
from fedtf.terminal import count_of


def csv(request: Request) -> Source:
    values = request.values
    found, notes = text_files(request, rf"\.([ctp]sv|tab|txt|dat|data|{SPLIT_SUFFIXES})")
    files: list[TableFile] = []
    for split, text in found:
        is_alike = files and files[-1].head.suits(text)
        head = files[-1].head if is_alike else read_head(text, values.label or "label")
        files.append(TableFile(split, text, head))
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
    for file in (file for file in files if file.place_of(label) is None):
        raise FedtfError(
            f"{file.name} lacks the label {label!r}. If its rows have none, give a --source that "
            "leaves it out."
        )
    texts |= _read_numbers(files, [n for n in (*features, label) if n not in texts], values.decimal)

    def table(file: TableFile) -> Table:
        def cell(name: str) -> Cell:
            return Cell(file.position(name), name, name in texts)

        for name in sorted(set(file.names) - file.unnamed - dropped):
            first.position(name)
        margins = file.margins | (first.margins & set(file.names) - file.unnamed)
        return Table(
            dialect=file.dialect,
            width=file.head.width,
            features=tuple(map(cell, features)),
            label=cell(label),
            keys={given: cell(name) for given, name in owners.items()},
            margins=tuple(
                Cell(file.position(name), name, True) for name in sorted(margins - chosen)
            ),
            vouched=frozenset(categorical),
            fold_case=values.letter_case == "fold",
            may_round=values.dtype is not None,
            header=file.head.telling_header,
        )

    # Files that are alike share their table, since Beam pickles the source many times over.
    alike: dict[Hashable, Table] = {}

    def with_table(file: TableFile) -> Text:
        kind = file.dialect, file.head.telling_header, *file.names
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
        most_shared=most_shared(request, found),
        pools_files=pools_files(found),
        notes=tuple(notes),
    )


def _mark_empty_ends(headless: list[TableFile]) -> None:
    """With no header, only all files together tell separators after each row from a column."""
    if headless:
        empty = set.intersection(*(file.empty_among(file.names) for file in headless))
        ends = set(takewhile(empty.__contains__, reversed(headless[0].names[1:])))
        for file in headless:
            file.margins |= ends


def _read_numbers(files: list[TableFile], names: list[str], decimal: str | None) -> set[str]:
    """Sets each file's decimal mark, and gives the columns that are not numbers."""

    def texts() -> set[str]:
        return {name for name in names if _is_text(name, files, lambda f, c: f.dialect.number(c))}

    by_point = texts()
    words = {name for name in by_point if _is_text(name, files, lambda _, c: decimal_marks(c))}
    numbers = [name for name in names if name not in words]
    samples = [Sample(file.text, file.head, map(file.position, numbers)) for file in files]
    for file, dialect in zip(files, dialects_of(samples, decimal)):
        file.dialect = dialect
    return by_point if all(file.dialect.decimal == "." for file in files) else texts()


def _is_text(
    name: str, files: list[TableFile], is_number: Callable[[TableFile, str], object]
) -> bool:
    """Asks the first file that has any value in the column."""
    for file in files:
        if sample := file.sample(name):
            return 2 * sum(not is_number(file, cell) for cell in sample) >= len(sample)
    return False
