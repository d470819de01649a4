"""Chooses the text files that `--source` and `--test-source` mean, and each one's split."""

import re
from collections import defaultdict
from collections.abc import Iterable

from fedtf.errors import FedtfError, first_of
from fedtf.pipelines.sources.base import TRIAL_ROWS, Request
from fedtf.pipelines.sources.files import ARCHIVE, PACKED, Listing, SourceFile, matching
from fedtf.pipelines.sources.split_doubts import doubt_about
from fedtf.pipelines.sources.splits import splits_of_files, without_words_for
from fedtf.pipelines.sources.text import TextFile
from fedtf.records import storage
from fedtf.records.schema import SPLITS

# Tables that are not text, and archives, which are opened only when they are named.
_UNREAD = rf"\.(xls[xmb]?|ods|parquet|feather|sav|dta|7z|rar)$|{ARCHIVE}"
_LEFTOVER = r"\.(part|crdownload|bak)$"
_PROSE = r"readme|.*\.(md|html|names|pdf)$"
_MOST_NAMED = 10
# Files with fewer lines may be the same by chance.
_TELLING_LINES = 10


def text_files(request: Request, suffixes: str) -> tuple[list[tuple[str, TextFile]], list[str]]:
    """Each file of `--source` and `--test-source`, with its split, training first; and notes."""
    if request.location is None:
        raise FedtfError(f"{request.name} needs --source: a file, a folder or a glob.")
    listed: Listing = []

    def tables(location: str) -> Listing:
        listing = request.files.list(location)
        chosen = listing if len(listing) == 1 else _tables(listing, suffixes)
        if not (chosen or storage.as_path(location).exists()):
            chosen = _tables(listing, "")  # A glob, such as *.out, says which files are meant.
        if not chosen:
            raise FedtfError(f"{location} holds no {request.name} file.")
        listed.extend(listing)
        return chosen

    tests = tables(request.test_location) if request.test_location else []
    test_urls = {test.url for test in tests}
    others = [file for file in tables(request.location) if file.url not in test_urls]
    if not others:
        raise FedtfError("--source and --test-source are the same, so no training file is left.")
    splits = [*zip(_splits(others, tests), others), *(("test", file) for file in tests)]
    splits.sort(key=lambda pair: pair[0] != "train")
    used = request.files.use_all([file for _, file in splits])
    opened = storage.each(used[0].url, TextFile.open, used)
    _refuse_copies(opened)
    texts = [(split, text) for (split, _), text in zip(splits, opened)]
    return texts, _notes_on_unread(listed, [*others, *tests])


def most_shared(request: Request, texts: list[tuple[str, TextFile]]) -> int:
    """None may be if a name such as `train_full` is all that made a file a training one."""
    stems: dict[bool, set[str]] = {True: set(), False: set()}
    for split, text in texts:
        stems[split == "train"].add(without_words_for(SPLITS, _unpacked_name(text.file)))
    return TRIAL_ROWS if request.test_location or stems[True] <= stems[False] else 0


def pools_files(texts: list[tuple[str, TextFile]]) -> bool:
    return sum(split == "train" for split, _ in texts) > 1


def _notes_on_unread(listed: Listing, read: Listing) -> list[str]:
    known = set(map(_unpacked_name, read))
    others = [file for file in listed if _unpacked_name(file) not in known]
    names = list(dict.fromkeys(file.basename for file in matching(others, f"^(?!{_PROSE})")))
    return [f"Did not read {first_of(names, _MOST_NAMED)}."] if names else []


def _unpacked_name(file: SourceFile) -> str:
    return re.sub(PACKED, "", file.name)


def _tables(listing: Listing, suffixes: str) -> Listing:
    chosen = matching(matching(listing, suffixes + PACKED), f"^(?!{_PROSE}|.*({_UNREAD}))")
    # Of one file in several packings, the plain one comes first.
    forms: dict[str, SourceFile] = {}
    for file in matching(chosen, f"^(?!.*{_LEFTOVER})") or chosen:
        forms.setdefault(_unpacked_name(file), file)
    _refuse_versions(forms)
    return list(forms.values())


def _refuse_versions(files: dict[str, SourceFile]) -> None:
    """Such as LIBSVM's `mnist.scale` beside `mnist`. `files` are by their unpacked names."""
    for name, file in files.items():
        unscaled = re.sub(r"[._]scale(?=(\.t|\.tr|\.val)?$)", "", name)
        if unscaled != name and unscaled in files:
            raise FedtfError(
                f"{files[unscaled]} and {file} are two versions. Give a glob that names one."
            )


def _refuse_copies(texts: Iterable[TextFile]) -> None:
    """Such as `rows (1).csv`, which would double its rows, or put them in two splits."""
    alike: dict[tuple[int, str], Listing] = defaultdict(list)
    for text in texts:
        if text.head.count("\n") >= _TELLING_LINES:
            alike[text.file.size, text.head].append(text.file)
    for files in filter(lambda files: len(files) > 1, alike.values()):
        first_with: dict[tuple[str, ...], SourceFile] = {}
        for file in files:
            digests = tuple(map(file.digest, range(file.stretches)))
            if (first := first_with.setdefault(digests, file)) is not file:
                raise FedtfError(
                    f"{first} and {file} have the same content, so each row would be read twice. "
                    "Remove one, or give a glob that leaves it out."
                )


def _splits(files: Listing, tests: Listing) -> list[str]:
    names = list(map(_unpacked_name, files))
    found = splits_of_files(names, list(map(_unpacked_name, tests)))
    if "train" not in found:
        # LIBSVM's habit is `a9a` beside `a9a.t`, and UCI's `adult.data` beside `adult.test`.
        stems = {stem for name in names if (stem := re.sub(r"\.(t|test)$", "", name)) != name}
        found = ["train" if n.removesuffix(".data") in stems else s for n, s in zip(names, found)]
    if doubt := doubt_about(dict(zip(names, found)), bool(tests)):
        raise FedtfError(
            f"{doubt}. Give the training files as --source and the test files as --test-source, or "
            "rename them."
        )
    return [split or "train" for split in found]
