"""Finds a published dataset among a user's files, or downloads it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.base import Block, Part, Request, Source
from fedtf.pipelines.sources.download import DOWNLOADS, fetch
from fedtf.pipelines.sources.files import ARCHIVE, PACKED, Listing, SourceFile, matching
from fedtf.records import storage

# Finds a dataset among files. Returns None if they are not in its form.
Form = Callable[["Search"], Source | None]
_IDX_NAME = r"(train|t10k)-\w+[-.]idx\d-ubyte"


@dataclass(frozen=True)
class Search:
    request: Request
    listing: Listing
    schema: dict[str, Any]

    def one(self, pattern: str) -> SourceFile | None:
        """The file of that name which lies nearest the top, unpacked rather than packed."""
        found = matching(self.listing, f"^({pattern}){PACKED}")
        depth = min((file.name.count("/") for file in found), default=0)
        found = [file for file in found if file.name.count("/") == depth]
        if len({PurePosixPath(file.name).parent for file in found}) > 1:
            raise FedtfError(f"Both {found[0]} and {found[-1]} fit. Pass one's folder as --source.")
        return min(found, key=lambda file: len(file.name), default=None)

    def parts(self, part: Callable[[str, SourceFile], Part], **patterns: str) -> Source | None:
        """A part for each split whose file is there."""
        return self.parts_of(part, {split: self.one(one) for split, one in patterns.items()})

    def parts_of(
        self, part: Callable[[str, SourceFile], Part], found: dict[str, SourceFile | None]
    ) -> Source | None:
        parts = [part(split, self.request.files.use(file)) for split, file in found.items() if file]
        return Source(parts=parts) if parts else None


@dataclass(frozen=True, kw_only=True)
class Published:
    schema: dict[str, Any]
    forms: tuple[Form, ...]
    # In a folder that holds several datasets: the paths that may be this one's, and those that not.
    own: str
    foreign: str = "(?!)"
    # Reads one file that the user has named, whatever its name.
    single: Callable[[str, SourceFile], Part] | None = None
    missing: str = "error"
    # The name and first training labels of a dataset whose files have the same names and form.
    lookalike: tuple[str, list[int]] | None = None
    most_shared: int | None = None

    def __call__(self, request: Request) -> Source:
        source = self._find(request, request.location, "train")
        if request.test_location:
            found = self._find(request, request.test_location, "test").parts
            if not (tests := [part for part in found if part.split == "test"]):
                raise self._not_found(request, request.test_location, "the test split of ")
            parts = [part for part in source.parts if part.split != "test"]
            source = replace(source, parts=parts + tests)
        splits = {part.split for part in source.parts}
        is_file = storage.as_path(request.location or ".").is_file()
        for split in ("train",) if is_file or request.holds_test_out else ("train", "test"):
            if split not in splits:
                raise self._not_found(request, request.location, f"the {split} split of ")
        first, *rest = source.parts
        if self.lookalike:
            first = first._replace(read=partial(_unless_lookalike, *self.lookalike, first.read))
        schema = source.schema | self.schema
        return replace(
            source,
            parts=[first, *rest],
            schema=schema,
            missing=self.missing,
            most_shared=self.most_shared,
        )

    def _find(self, request: Request, location: str | None, split: str) -> Source:
        own: Listing = []
        if location is None:
            listing = fetch(request.name)
        else:
            listing = request.files.list(location)
            if storage.as_path(location).is_dir():
                inner = {f: f.name.removeprefix(str(storage.as_path(location))) for f in listing}
                listing = [f for f in listing if not re.search(self.foreign, inner[f], re.I)]
                own = [f for f in listing if re.search(self.own, inner[f], re.I)]
            elif len(listing) == 1 and self.single and ".tfrecords" not in listing[0].basename:
                if listing[0] in request.files.used[:1]:  # The training file comes first.
                    raise FedtfError("--source and --test-source are the same file.")
                return Source(parts=[self.single(split, request.files.use(listing[0]))])
            elif re.search(r"idx\d-ubyte", listing[0].basename) and len(listing) == 1:
                if not re.fullmatch(_IDX_NAME + PACKED, listing[0].basename, re.I):
                    raise FedtfError(f"Give {location} and its fellows their publisher's names.")
                listing = request.files.list(str(storage.as_path(location).parent))
        for files in chain([own], self._with_archives(request, listing)):
            for form in self.forms:
                if source := form(Search(request, files, self.schema)):
                    return source
        raise self._not_found(request, location)

    def _with_archives(self, request: Request, listing: Listing) -> Iterator[Listing]:
        yield listing
        for archive in matching(matching(listing, ARCHIVE), self.own):
            yield request.files.unpack(archive)

    def _not_found(self, request: Request, location: str | None, what: str = "") -> FedtfError:
        names = ", ".join(download.name for download in DOWNLOADS[request.name])
        return FedtfError(f"{location} does not hold {what}{request.name}. It comes as {names}.")


def _unless_lookalike(
    name: str, labels: list[int], read: Callable[[int], Iterator[Block]], piece: int
) -> Iterator[Block]:
    for block in read(piece):
        if isinstance(block.labels, np.ndarray) and block.labels[: len(labels)].tolist() == labels:
            raise FedtfError(f"{block.place(0)}: these are the rows of {name}. Name that dataset.")
        yield block
