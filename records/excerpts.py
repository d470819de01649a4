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
        self.schema, self.record_bytes = split.dataset.schema, split.dataset.layout.record_bytes
        at_once = _REMOTE_BYTES if self._is_remote else _LOCAL_BYTES
        self.rows_at_once = -(-at_once // self.record_bytes)
        self._block_rows = max(_BLOCK_BYTES // self.record_bytes, 1)
        self._checked: dict[int, tuple[Path, np.ndarray]] = {}  # with the blocks' checksums

    def read(self, positions: np.ndarray, records: np.ndarray) -> None:
        """Fills the matrix `records` with those at these distinct, ascending positions."""
        starts = self._split.file_starts
        cuts = positions.searchsorted(starts)

        def fill(file: int) -> None:
            own = slice(cuts[file], cuts[file + 1])
            content, places = self._with_rows(file, positions[own] - starts[file])
            rows = np.frombuffer(content, np.uint8).reshape(-1, self.record_bytes)
            rows.take(places, 0, records[own], "clip")  # The default mode copies twice.

        files = np.flatnonzero(np.diff(cuts)).tolist()
        storage.each(self._folder, fill, files, self._split.files_at_once)

    def _with_rows(self, file: int, rows: np.ndarray) -> tuple[bytes, np.ndarray]:
        """Sound records of a file, and the places among them of these rows."""
        entry, size = self._split.info.files[file], self._block_rows * self.record_bytes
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
        blocks, places = np.unique(rows // each, return_inverse=True)
        gaps = np.flatnonzero(np.diff(blocks) > 1)
        starts, stops = blocks[np.append(0, gaps + 1)], blocks[np.append(gaps, -1)] + 1
        return list(zip(starts.tolist(), stops.tolist())), places * each + rows % each
