"""Chooses the text files that `--source` and `--test-source` mean, and each one's split."""

import re
from collections.abc import Iterator

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.base import Request
from fedtf.pipelines.sources.files import PACKED, Listing, SourceFile, matching
from fedtf.pipelines.sources.text import TextFile

_SPLIT_WORDS = {
    "train": r"train(ing)?",
    "validation": r"val|valid|validation|dev",
    "test": r"test(ing)?|t$",
}


def text_files(request: Request, suffixes: str) -> Iterator[tuple[str, TextFile]]:
    """Each file of `--source` and `--test-source`, with its split, training files first."""
    if request.location is None:
        raise FedtfError(f"{request.name} needs --source: a file, a folder or a glob.")
    tests = _tables(request, request.test_location, suffixes) if request.test_location else []
    others = [
        file
        for file in _tables(request, request.location, suffixes)
        if file.url not in {test.url for test in tests}
    ]
    if not others:
        raise FedtfError("--source and --test-source are the same, so no training file is left.")
    # Pooling train.csv with test.csv would train on the test rows.
    named = {file: _split_named(file, request.location) for file in others}
    if "train" not in named.values() and not any(_has_test_twin(file, others) for file in others):
        named = dict.fromkeys(others)
    splits = [(named[file] or "train", file) for file in others] + [("test", f) for f in tests]
    for split, file in sorted(splits, key=lambda pair: pair[0] != "train"):
        yield split, TextFile.open(request.files.use(file))


def _tables(request: Request, location: str, suffixes: str) -> Listing:
    listing = request.files.list(location)
    chosen = listing if len(listing) == 1 else matching(listing, suffixes + PACKED)
    chosen = [f for f in chosen if len(listing) == 1 or not f.basename.lower().startswith("readme")]
    if not chosen:
        raise FedtfError(f"{location} holds no {request.name} file.")
    unpacked = {file.name for file in chosen}
    return [f for f in chosen if (n := re.sub(PACKED, "", f.name)) == f.name or n not in unpacked]


def _split_named(file: SourceFile, location: str) -> str | None:
    inner = file.name.removeprefix(location) if file.name.startswith(location) else file.basename
    name = re.sub(PACKED, "", inner.lower())
    for split, word in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({word})(?![a-z])", name):
            return split
    return None


def _has_test_twin(file: SourceFile, listing: Listing) -> bool:
    """LIBSVM's own habit: `a9a` beside `a9a.t`."""
    stem = re.sub(PACKED, "", file.name)
    return any(re.sub(PACKED, "", other.name) in (f"{stem}.t", f"{stem}.test") for other in listing)
