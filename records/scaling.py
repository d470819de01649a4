"""What normalising subtracts and divides by, for each client."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from fedtf.errors import FedtfError
from fedtf.records.dataset import StoredSplit
from fedtf.records.moments import Moments
from fedtf.records.schema import Rows

BY_CLIENT = ("client", "client_split")


def divisor(std: np.ndarray) -> np.ndarray:
    """Dividing by infinity makes a constant channel 0."""
    return np.where(std == 0, np.inf, std)


class ClientScaling:
    """Each client's mean and deviation in one split, computed from its rows on first use."""

    def __init__(
        self, split: StoredSplit, read_each: Callable[[list[int]], Iterator[Rows]] | None = None
    ) -> None:
        self._split, self._read_each = split, read_each or split.read_each
        self._channels = split.dataset.schema.channels
        self._known = np.zeros(len(split.client_sizes), bool)
        self._mean, self._std = np.empty((2, len(self._known), self._channels))

    def of(self, clients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shifts and divisors, `[clients, channels]`, of places in the split's arrays."""
        for empty in clients[self._split.client_sizes[clients] == 0][:1]:
            raise FedtfError(
                f"Client {empty + self._split.dataset.manifest.first_client} has no "
                f'{self._split.name} rows to take statistics from. Normalize by "client_split" or '
                '"dataset".'
            )
        self._compute(np.unique(clients[~self._known[clients]]))
        return self._mean[clients], divisor(self._std[clients])

    def _compute(self, clients: np.ndarray) -> None:
        split = self._split
        starts, stops = split.client_starts[clients], split.client_starts[clients + 1]
        begun = np.searchsorted(starts, split.file_starts[1:])
        ended = np.searchsorted(stops, split.file_starts[:-1], "right")
        parts: dict[int, list[Moments]] = defaultdict(list)
        files = np.flatnonzero(begun > ended).tolist()
        for file, (values, *_) in zip(files, self._read_each(files)):
            here = slice(ended[file], begun[file])
            firsts = np.maximum(starts[here] - split.file_starts[file], 0)
            sizes = np.minimum(stops[here] - split.file_starts[file], len(values)) - firsts
            is_whole = sizes == (stops - starts)[here]
            for client, first, size in zip(*(a[~is_whole] for a in (clients[here], firsts, sizes))):
                parts[client].append(Moments.of(values[first : first + size], self._channels))
            # Clients of one size are taken together, which matters when there are very many.
            for size in np.unique(sizes[is_whole]):
                alike = is_whole & (sizes == size)
                rows = values[firsts[alike, None] + np.arange(size)]
                self._keep(clients[here][alike], Moments.of(rows, self._channels))
        for client, moments in parts.items():
            self._keep(client, reduce(operator.add, moments))

    def _keep(self, clients: np.ndarray | int, moments: Moments) -> None:
        self._mean[clients], self._std[clients] = moments.mean, moments.std
        self._known[clients] = True
