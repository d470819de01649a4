"""A dataset on disk, read with NumPy. Nothing is returned before its checksum has passed."""

import io
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from fedtf.errors import FedtfError, unknown, whole_number
from fedtf.records import storage
from fedtf.records.layout import layout_of
from fedtf.records.manifest import REMEDY, Manifest, damaged
from fedtf.records.schema import Rows
from fedtf.threads import ahead

# Requests to an object store mostly wait, so many are made at once.
_MOST_REQUESTS, _BYTES_UNDER_WAY = 32, 2**26


def array_file(split: str, array: str) -> str:
    return f"{split}-{array}.npy"


def offsets(sizes: np.ndarray | list[int]) -> np.ndarray:
    """Where each of some consecutive parts starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


class StoredDataset:
    def __init__(self, folder: storage.Location) -> None:
        path = storage.as_path(folder)
        self.folder = path if storage.is_remote(path) else path.absolute()
        self.manifest = Manifest.read(path)
        self.schema = self.manifest.schema
        self.layout = layout_of(self.schema)
        self.splits = {name: StoredSplit(self, name) for name in self.manifest.splits}

    def split(self, name: str) -> StoredSplit:
        if name not in self.splits:
            raise unknown(f"split of {self.folder}:", name, self.splits)
        return self.splits[name]

    def client_index(self, client: object) -> int:
        """A client's place in the arrays of sizes and label counts, from its id or name."""
        first = self.manifest.first_client
        if isinstance(client, str):
            if client not in self._places_by_name:
                raise unknown("client name", client, self._places_by_name)
            return self._places_by_name[client]
        return whole_number("client", client, first, first + self.manifest.num_clients - 1) - first

    @cached_property
    def _places_by_name(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.manifest.client_names or ())}

    def check_is_not(self, out: storage.Location) -> None:
        """For what is made from this dataset, and so must not replace it."""
        if str(self.folder.resolve()) == str(storage.as_path(out).resolve()):
            raise FedtfError(f"{out} is the dataset that is being read. Choose another --out.")

    def read_checked(self, name: str, checksum: str, size: int | None = None) -> bytes:
        path = self.folder / name
        try:
            content = storage.read(path)
        except FileNotFoundError:
            raise missing(path) from None
        if size is not None and len(content) != size:
            raise damaged(path, f"it has {len(content):,} bytes and should have {size:,}")
        if storage.checksum(content) != checksum:
            raise damaged(path, "its checksum differs from the manifest's")
        return content


class StoredSplit:
    """A row's *position* counts through the split's files in order; clients follow each other."""

    def __init__(self, dataset: StoredDataset, name: str) -> None:
        self.dataset = dataset
        self.name = name
        self.info = dataset.manifest.splits[name]

    @cached_property
    def client_sizes(self) -> np.ndarray:
        return self._array("client_sizes")

    @cached_property
    def label_counts(self) -> np.ndarray:
        """`[clients, classes]`, with no columns for regression."""
        return self._array("label_counts")

    @cached_property
    def client_starts(self) -> np.ndarray:
        return offsets(self.client_sizes)

    @cached_property
    def file_starts(self) -> np.ndarray:
        return offsets([file.rows for file in self.info.files])

    @cached_property
    def files_at_once(self) -> int:
        if not storage.is_remote(self.dataset.folder):
            return 2
        largest = max(file.rows for file in self.info.files) * self.dataset.layout.record_bytes
        return min(max(_BYTES_UNDER_WAY // largest, 2), _MOST_REQUESTS)

    def files_between(self, start: int, stop: int) -> range:
        """The files that hold any of the positions from `start` to `stop`."""
        first = int(np.searchsorted(self.file_starts, start, "right")) - 1
        return range(first, int(np.searchsorted(self.file_starts, stop)) if stop > start else 0)

    def content(self, index: int) -> bytes:
        file = self.info.files[index]
        size = file.rows * self.dataset.layout.record_bytes
        return self.dataset.read_checked(file.name, file.checksum, size)

    def read(self, index: int) -> Rows:
        return self.dataset.layout.decode(self.content(index))

    def read_each(self, indices: Iterable[int]) -> Iterator[Rows]:
        return ahead(self.read, indices, self.files_at_once)

    def read_between(self, index: int, start: int, stop: int) -> Rows:
        """Those rows of one file whose positions are from `start` to `stop`."""
        first = self.file_starts[index]
        return Rows(*(part[max(start - first, 0) : stop - first] for part in self.read(index)))

    def _array(self, array: str) -> np.ndarray:
        name = array_file(self.name, array)
        content = self.dataset.read_checked(name, self.dataset.manifest.side_files[name])
        counts = np.load(io.BytesIO(content), allow_pickle=False).astype(np.int64)
        counts.flags.writeable = False
        return counts


def missing(path: Path) -> FedtfError:
    return FedtfError(f"{path} is missing. {REMEDY}")
