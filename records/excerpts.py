"""Reads some rows of a split without the rest of their files, and checks them all the same.

A file is first read whole, against the manifest. The checksums of its blocks, taken then, vouch for
every later read of a part.
"""

from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedtf.records import storage
from fedtf.records.dataset import StoredSplit

_BLOCK_BYTES = 2**14
_LOCAL_BYTES, _REMOTE_BYTES = 2**21, 2**24  # to ask for at once
_shared: dict[Hashable, Excerpts] = {}


class Excerpts:
    @staticmethod
    def of(split: StoredSplit) -> Excerpts:
        """One for the same files, so that their traces and checksums serve every `load` of them."""
        files = tuple((file.name, file.checksum) for file in split.info.files)
        identity = str(split.dataset.folder), split.dataset.schema, files
        return _shared.setdefault(identity, Excerpts(split))

    def __init__(self, split: StoredSplit) -> None:
        self._split, self._folder = split, split.dataset.folder
        self._is_remote = storage.is_remote(self._folder)
        self.layout = split.dataset.layout
        at_once = _REMOTE_BYTES if self._is_remote else _LOCAL_BYTES
        self.rows_at_once = -(-at_once // self.layout.record_bytes)
        self._block_rows = max(_BLOCK_BYTES // self.layout.record_bytes, 1)
        self._checked: dict[int, tuple[Path, np.ndarray]] = {}  # with the blocks' checksums

    def read(self, positions: np.ndarray, values: np.ndarray, tails: np.ndarray) -> None:
        """Fills two matrices with those spans of the records at distinct, ascending positions."""
        starts, layout = self._split.file_starts, self.layout
        cuts = positions.searchsorted(starts)

        def fill(file: int) -> None:
            own = slice(cuts[file], cuts[file + 1])
            content, places = self._with_rows(file, positions[own] - starts[file])
            rows = np.frombuffer(content, np.uint8).reshape(-1, layout.record_bytes)
            rows = rows[places[0] : places[-1] + 1]
            if len(rows) > len(places):
                rows = rows.take(places - places[0], 0)
            values[own], tails[own] = rows[:, layout.values], rows[:, layout.tail]

        files = np.flatnonzero(np.diff(cuts)).tolist()
        storage.each(self._folder, fill, files, self._split.files_at_once)

    def _with_rows(self, file: int, rows: np.ndarray) -> tuple[bytes, np.ndarray]:
        """Sound records of a file, and the places among them of these rows."""
        entry, size = self._split.info.files[file], self._block_rows * self.layout.record_bytes
        if len(rows) == entry.rows:
            return self._split.content(file), rows
        if file in self._checked:
            (path, known), (runs, places) = self._checked[file], self._blocks_with(rows)
            # If this read fails, that of the whole file says why.
            with suppress(OSError):
                content = storage.read_spans(path, [(a * size, b * size) for a, b in runs])
                expected = [number for a, b in runs for number in known[a:b].tolist()]
                if storage.checksums(content, size) == expected:
                    return content, places
        content = self._split.content(file)
        known = np.array(storage.checksums(content, size), np.uint64)
        self._checked[file] = self._folder / entry.name, known
        return content, rows

    def _blocks_with(self, rows: np.ndarray) -> tuple[list[tuple[int, int]], np.ndarray]:
        """Runs of blocks, and the rows' places in them. Of a store, one request is quickest."""
        first, last, each = int(rows[0]), int(rows[-1]), self._block_rows
        if self._is_remote or last - first < len(rows):
            return [(first // each, last // each + 1)], rows - first // each * each
        blocks = rows // each
        (gaps,) = (blocks[1:] - blocks[:-1] > 1).nonzero()
        starts = [first // each, *blocks[gaps + 1].tolist()]
        stops = [*(blocks[gaps] + 1).tolist(), last // each + 1]
        skipped = np.zeros_like(rows)
        skipped[0], skipped[gaps + 1] = starts[0], blocks[gaps + 1] - blocks[gaps] - 1
        return list(zip(starts, stops)), rows - skipped.cumsum() * each
