"""Which of a split's rows a view holds. Pure NumPy."""

import hashlib
import heapq
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedtf.errors import FedtfError, unknown, whole_number
from fedtf.records.dataset import offsets


@dataclass(frozen=True, eq=False)
class View:
    """Runs of positions, each within one client. Clients are places in the split's arrays."""

    clients: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @staticmethod
    def whole(client_starts: np.ndarray) -> View:
        return View(np.arange(len(client_starts) - 1), client_starts[:-1], np.diff(client_starts))

    def __len__(self) -> int:
        return int(self.ends[-1])

    @cached_property
    def ends(self) -> np.ndarray:
        """Where each run starts among the view's rows, and then where the last one ends."""
        return offsets(self.sizes)

    @cached_property
    def members(self) -> np.ndarray:
        """The view's clients, each once, in the order of their first runs."""
        return self.clients[np.sort(np.unique(self.clients, return_index=True)[1])]

    @cached_property
    def member_of_run(self) -> np.ndarray:
        order = np.argsort(self.members)
        return order[np.searchsorted(self.members, self.clients, sorter=order)]

    @cached_property
    def member_sizes(self) -> np.ndarray:
        return np.bincount(self.member_of_run, self.sizes, len(self.members)).astype(np.int64)

    def positions(self) -> np.ndarray:
        return np.arange(len(self)) + np.repeat(self.starts - self.ends[:-1], self.sizes)

    def take(self, runs: np.ndarray) -> View:
        return View(self.clients[runs], self.starts[runs], self.sizes[runs])

    def by_member(self) -> View:
        """The same rows, with each client's together."""
        return self.take(np.argsort(self.member_of_run, kind="stable"))

    def of_clients(self, clients: list[int]) -> View:
        wanted = np.array(clients, np.int64)
        runs = np.flatnonzero(np.isin(self.clients, wanted))
        order = np.argsort(wanted)
        rank = order[np.searchsorted(wanted, self.clients[runs], sorter=order)]
        return self.take(runs[np.argsort(rank, kind="stable")])

    def between(self, first: int, last: int) -> View:
        """The rows from `first` up to `last`."""
        ends = np.clip(self.ends, first, last)
        cut = View(self.clients, self.starts + ends[:-1] - self.ends[:-1], np.diff(ends))
        return cut.take(np.flatnonzero(cut.sizes))

    def pieces(self, file_starts: np.ndarray) -> tuple[View, np.ndarray]:
        """The runs cut where files end, and the file of each."""
        first = np.searchsorted(file_starts, self.starts, "right") - 1
        last = np.searchsorted(file_starts, self.starts + self.sizes)
        counts = np.where(self.sizes > 0, last - first, 0)
        run = np.repeat(np.arange(len(counts)), counts)
        files = View(self.clients, first, counts).positions()
        starts = np.maximum(self.starts[run], file_starts[files])
        stops = np.minimum((self.starts + self.sizes)[run], file_starts[files + 1])
        return View(self.clients[run], starts, stops - starts), files

    def shards(self, count: int, by: str, redundancy: float, wanted: range) -> list[View]:
        """The views of the `wanted` devices, of `count`."""
        if by not in ("clients", "rows"):
            raise unknown("by=", by, ("clients", "rows"))
        if redundancy is None or not redundancy >= 0:
            raise FedtfError(f"redundancy must be at least 0, not {redundancy!r}.")
        lined_up, ends = self._lined_up(count, by)
        total = len(self)
        views = []
        for device in wanted:
            first, last = ends[device : device + 2]
            last = min(last + round(min(redundancy, 1) * total), first + total)
            own, wrapped = lined_up.between(first, last), lined_up.between(0, max(last - total, 0))
            views.append(View(*map(np.concatenate, zip(own._arrays, wrapped._arrays))))
        return views

    def _lined_up(self, count: int, by: str) -> tuple[View, np.ndarray]:
        """The rows in order of device, and where each device's begin."""
        sizes = self.member_sizes
        if by == "clients" and len(sizes) == count:
            return self.by_member(), offsets(sizes)
        if by == "rows" or np.count_nonzero(sizes) < count:
            return self, np.arange(count + 1) * len(self) // count
        # The largest client first, each to the device with the fewest rows so far.
        loads, devices = [(0, device) for device in range(count)], np.zeros(len(sizes), np.int64)
        for member in np.argsort(-sizes, kind="stable").tolist():
            load, device = loads[0]
            devices[member] = device
            heapq.heapreplace(loads, (load + int(sizes[member]), device))
        lined_up = self.take(np.argsort(devices[self.member_of_run], kind="stable"))
        return lined_up, offsets(np.bincount(devices, sizes, count).astype(np.int64))

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.clients, self.starts, self.sizes

    def key(self, seed: object, purpose: str, client_starts: np.ndarray, first_client: int) -> int:
        """A random int64 for this seed and these rows, the same in a site's export."""
        parts = np.ravel(np.array(seed, object))
        numbers = [whole_number("seed", part, None) for part in parts.tolist()]
        held = self.take(np.flatnonzero(self.sizes))
        runs = [held.clients + first_client, held.starts - client_starts[held.clients], held.sizes]
        digest = hashlib.blake2b(f"{purpose} {numbers}".encode(), digest_size=8)
        digest.update(np.array(runs, "<i8").tobytes())
        return int.from_bytes(digest.digest(), "little", signed=True)
