"""Chooses the text files that `--source` and `--test-source` mean, and each one's split."""

import re
from collections.abc import Iterator

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.base import Request
from fedtf.pipelines.sources.files import PACKED, Listing, matching
from fedtf.pipelines.sources.splits import splits_of_files
from fedtf.pipelines.sources.text import TextFile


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
    splits = [*zip(_splits(others, bool(tests)), others), *(("test", file) for file in tests)]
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


def _splits(files: Listing, has_test: bool) -> list[str]:
    names = [re.sub(PACKED, "", file.name) for file in files]
    found = splits_of_files(names, has_test)
    if "train" not in found:
        # LIBSVM's habit is `a9a` beside `a9a.t`, and UCI's `adult.data` beside `adult.test`.
        stems = {stem for name in names if (stem := re.sub(r"\.(t|test)$", "", name)) != name}
        found = ["train" if n.removesuffix(".data") in stems else s for n, s in zip(names, found)]
    named = [(file, split) for file, split in zip(files, found) if split]
    if None in found and any(has_test or split != "train" for _, split in named):
        file, split = named[0]
        # The other may hold training rows, or the rows of all the splits.
        raise FedtfError(
            f"{file} is named for the {split} split, and {files[found.index(None)]} for "
            "none. Give the training files as --source and the test files as --test-source, or "
            "rename them."
        )
    return [split or "train" for split in found]
