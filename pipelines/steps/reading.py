"""Step 1: scans every piece of the source, and takes the checksum of every stretch of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.files import Checksummed
from fedtf.pipelines.steps.scan import Scanned, Scanner
from fedtf.records.dataset import offsets


class Digest(NamedTuple):
    id: tuple[int, int]  # the file, and the stretch of it
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Reading:
    scanner: Scanner
    files: list[Checksummed]

    @cached_property
    def tasks(self) -> np.ndarray:
        parts = [part.pieces for part in self.scanner.source.parts]
        return offsets(parts + [file.stretches for file in self.files])

    def order(self) -> list[int]:
        """The tasks, with each checksum beside the pieces it covers, which are then cached."""
        counts, parts = np.diff(self.tasks), len(self.scanner.source.parts)
        files = [*range(parts), *range(len(self.files))]
        places = [file + np.arange(count) / count for file, count in zip(files, counts)]
        return np.argsort(np.concatenate(places), kind="stable").tolist()

    def __call__(self, task: int, _: object) -> Iterator[tuple[int, Scanned | Digest]]:
        tasks, parts = self.tasks, len(self.scanner.source.parts)
        group = int(np.searchsorted(tasks, task, "right")) - 1
        index = task - int(tasks[group])
        try:
            if group < parts:
                yield from ((0, block) for block in self.scanner.scan(group, index))
            elif task < tasks[-1]:
                yield 0, Digest((group - parts, index), self.files[group - parts].digest(index))
        except FedtfError, OSError:
            self.check_unchanged()  # That would be the real cause.
            raise

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()
