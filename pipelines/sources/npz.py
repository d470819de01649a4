"""NumPy's .npz files: which array is what, by its name."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import column_of, is_position, plain
from fedtf.pipelines.sources.arrays import check_rows
from fedtf.pipelines.sources.base import (
    TRIAL_ROWS,
    Block,
    Part,
    Request,
    Source,
    row_places,
    rows_per_block,
)
from fedtf.pipelines.sources.files import SourceFile, matching
from fedtf.pipelines.sources.npy import NpyStream
from fedtf.pipelines.sources.splits import split_patterns, without_words_for
from fedtf.records.schema import SPLITS

# For each role, its own name, which is meant wherever it occurs, and then the others in use.
_VALUES = "x", "data|images?|features|inputs?|arr0"
_LABELS = "y", "labels?|targets?|arr1"


def npz(request: Request) -> Source:
    if request.location is None:
        raise FedtfError("npz needs --source: a file with x_train and y_train, or x and y.")
    file = _only_file(request, request.location)
    if not request.test_location:
        return npz_source(request, file)
    test_file = _only_file(request, request.test_location)
    source = _Archive(request, file)
    tests = source if test_file.url == file.url else _Archive(request, test_file)
    if len(tests.pairs) == 1:
        if tests is source:
            raise FedtfError("--source and --test-source are the same, so no training row is left.")
        tests.pairs = dict(zip(["test"], tests.pairs.values()))
    elif "test" not in tests.pairs:
        raise FedtfError(f"{tests.file} has several splits, and none is named test.")
    own = {split: source for split in source.pairs if split != "test"}
    return _source(request, {split: tests for split in tests.pairs if split != "train"} | own)


def npz_source(request: Request, file: SourceFile) -> Source:
    archive = _Archive(request, file)
    return _source(request, dict.fromkeys(archive.pairs, archive))


def _only_file(request: Request, location: str) -> SourceFile:
    listing = request.files.list(location)
    listing = matching(listing, r"\.npz$") if len(listing) > 1 else listing
    if len(listing) != 1:
        raise FedtfError(f"{location} has {len(listing)} .npz files. Name one.")
    return listing[0]


class _Archive:
    """Arrays are named as `x_train`, `train_images` or, for training rows, `x`."""

    def __init__(self, request: Request, file: SourceFile) -> None:
        self.file = request.files.use(file)
        with _opened(self.file) as archive:
            self.names = [name.removesuffix(".npy") for name in archive.namelist()]
        label = _role(request.values.label) if request.values.label else _LABELS
        words = split_patterns(lambda word: bool(self._member(_VALUES, word)))
        if not self._member(_VALUES, words["train"]):
            words["train"] = ""
        # For each split, the names of its values and labels, and the words that mark them.
        self.pairs: dict[str, tuple[str, str, str]] = {}
        for split, word in words.items():
            x, y = self._member(_VALUES, word), self._member(label, word)
            if x and y:
                self.pairs[split] = x, y, word
            elif x or (y and word):
                raise self._lacking()
        if not self.pairs:
            raise self._lacking()

    def keys(self, split: str, wanted: Sequence[str]) -> dict[str, str]:
        """The arrays that name the clients or groups. Other keys are columns of the values."""
        found = {}
        for key in wanted:
            role = _role(key)
            name = self._member(role, self.pairs[split][2])
            if not name and len(self.pairs) == 1:
                name = self._member(role, "")
            if name:
                found[key] = name
            elif not is_position(key):
                raise FedtfError(
                    f"{self.file} lacks {key}_{split}. It has: {', '.join(self.names)}."
                )
        return found

    def _member(self, role: tuple[str, ...], word: str) -> str | None:
        patterns = (f"({names})({word})|({word})({names})" for names in role)
        matches = ([n for n in self.names if re.fullmatch(p, plain(n))] for p in patterns)
        found: list[str] = next(filter(None, matches), [])
        if len(found) > 1:
            raise FedtfError(
                f"{self.file} has both {found[0]} and {found[1]}. Save the values as x, or name "
                "the labels with --label."
            )
        return found[0] if found else None

    def _lacking(self) -> FedtfError:
        return FedtfError(
            f"{self.file} needs arrays named x_train and y_train, or x and y; --label names "
            f"another array of labels. It has: {', '.join(self.names)}."
        )


def _role(name: str) -> tuple[str, ...]:
    """`y_train` stands for `y` in every split."""
    return tuple(re.escape(plain(own)) for own in (name, without_words_for(["train"], name)))


def _source(request: Request, archives: dict[str, _Archive]) -> Source:
    parts, unused = [], {archive: list(archive.names) for archive in archives.values()}
    for split in sorted(archives, key=SPLITS.index):
        archive = archives[split]
        (x, y, _), keys = archive.pairs[split], archive.keys(split, request.owner_columns)
        parts.append(Part(split, partial(_read, archive.file, x, y, keys)))
        unused[archive] = [n for n in unused[archive] if n not in (x, y, *keys.values())]
    for archive, names in unused.items():
        if "arr_0" not in names and {"arr_2", "arr_3"} <= set(names):
            raise FedtfError(
                f"{archive.file} has more than two arrays without names. Save them by name, as in "
                "np.savez(file, x_train=..., y_train=..., x_test=..., y_test=...)."
            )
    notes = (
        f"{a.file.basename}: left out {', '.join(names)}." for a, names in unused.items() if names
    )
    # An array that is named for no split may hold the rows of them all.
    is_whole = any(not a.pairs["train"][2] for a in archives.values() if "train" in a.pairs)
    most_shared = 0 if is_whole and not request.test_location else TRIAL_ROWS
    return Source(parts=parts, notes=tuple(notes), most_shared=most_shared)


@contextmanager
def _opened(file: SourceFile) -> Iterator[zipfile.ZipFile]:
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        yield archive


def _stream(archive: zipfile.ZipFile, file: SourceFile, name: str) -> NpyStream:
    return NpyStream(archive.open(f"{name}.npy"), f"{name} in {file}")


def _read(file: SourceFile, x: str, y: str, keys: dict[str, str], _: int) -> Iterator[Block]:
    with _opened(file) as archive:
        values, *others = (_stream(archive, file, name) for name in (x, y, *keys.values()))
        check_rows(values, others)
        step = rows_per_block(values.row_bytes)
        for first in range(0, values.rows, step):
            labels, *columns = (column_of(other.take(step).ravel()) for other in others)
            place = row_places(values.name, first)
            yield Block(values.take(step), labels, place, dict(zip(keys, columns)))
