"""What all partitioners share: their interface, and ways of dealing rows."""

from typing import ClassVar

import numpy as np
from numpy.random import Generator

from fedtf.errors import FedtfError


class Partitioner:
    """Draws clients. A subclass is a dataclass whose fields are its options, with `assign`."""

    needs_classes: ClassVar[bool] = False
    # Whether clients are of one size, so that their held-out rows should be too.
    even: ClassVar[bool] = False
    # Whether `assign` goes by labels that are floats, so that held-out rows should too.
    reads_quantities: ClassVar[bool] = False

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        """Each training row's client. Classes are integers from 0; other labels are floats."""
        raise NotImplementedError

    def follow(
        self, labels: np.ndarray, owners: np.ndarray, held: np.ndarray, rng: Generator
    ) -> np.ndarray:
        """The clients of held-out rows with the labels `held`, after the training rows' mix."""
        if labels.dtype.kind == "f":
            if self.reads_quantities:
                return nearest_owners(labels, owners, held, rng)
            labels, held = np.zeros(len(labels), int), np.zeros(len(held), int)
        classes = int(max(labels.max(), held.max())) + 1
        counts = label_counts(labels, owners, int(owners.max()) + 1, classes)
        # A class that nobody trains on goes to everyone.
        weights = np.where(counts.any(0), counts, counts.sum(1, keepdims=True))
        followers = deal(held, apportion(weights, np.bincount(held, minlength=classes), rng), rng)
        return _evened(followers, held, weights > 0, rng) if self.even else followers

    def fixed_clients(self) -> int | None:
        """The number of clients, if the options set it."""
        return None

    def key_column(self) -> str | None:
        """The column to pass to `assign` in place of the labels, if any."""
        return None


def positive(name: str, value: float) -> None:
    if not 0 < value < np.inf:
        raise FedtfError(f"{name} must be above 0, not {value!r}.")


def label_counts(labels: np.ndarray, owners: np.ndarray, clients: int, classes: int) -> np.ndarray:
    cells = owners.astype(np.int64) * classes + labels
    return np.bincount(cells, minlength=clients * classes).reshape(clients, classes)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """`argsort`, in linear time for the small integers that labels and clients are."""
    if keys.dtype.kind == "f" or not len(keys) or keys.min() < 0 or keys.max() >= 2**32:
        return np.argsort(keys, kind="stable")
    order = np.argsort(keys if keys.itemsize == 1 else keys.astype(np.uint16), kind="stable")
    if keys.max() >= 2**16:
        order = order[np.argsort((keys[order] >> 16).astype(np.uint16), kind="stable")]
    return order


def sorted_at_random(keys: np.ndarray, rng: Generator) -> np.ndarray:
    """The rows in order of their keys, and in random order where those are equal."""
    shuffled = rng.permutation(narrow(np.arange(len(keys))))
    return shuffled[stable_order(narrow(keys)[shuffled])].astype(np.intp)


def narrow(numbers: np.ndarray) -> np.ndarray:
    """In the smallest type, since reading them at random waits on the processor's caches."""
    if numbers.dtype.kind == "f" or numbers.min(initial=0) < 0:
        return numbers
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)), copy=False)


def scattered(order: np.ndarray, owners_in_order: np.ndarray) -> np.ndarray:
    owners = np.empty(len(order), np.int32)
    owners[order] = owners_in_order
    return owners


def equal_sizes(rows: int, parts: int) -> np.ndarray:
    return rows // parts + (np.arange(parts) < rows % parts)


def runs(sizes: np.ndarray) -> np.ndarray:
    """0 repeated sizes[0] times, then 1, and so on."""
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


def ranks(sorted_keys: np.ndarray) -> np.ndarray:
    """Each entry's place among those with the same key."""
    sizes = np.bincount(sorted_keys)
    return np.arange(len(sorted_keys)) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def apportion(weights: np.ndarray, totals: np.ndarray | int, rng: Generator) -> np.ndarray:
    """Whole numbers within one of the weights' proportions, whose columns add up to `totals`."""
    running = np.cumsum(weights, axis=0, dtype=np.float64)
    running = running * totals / running[-1]
    ends = np.minimum(np.floor(running + rng.uniform(0.001, 0.999, running.shape[1:])), totals)
    return np.diff(ends.astype(np.int64), axis=0, prepend=0)


def deal(labels: np.ndarray, counts: np.ndarray, rng: Generator) -> np.ndarray:
    """Gives each client `counts[client, class]` random rows of each class."""
    return scattered(sorted_at_random(labels, rng), runs(counts.T.ravel()) % len(counts))


def surplus_rows(owners: np.ndarray, keep: np.ndarray, rng: Generator) -> np.ndarray:
    """Random rows that can go, leaving each client `keep[client]`."""
    order = sorted_at_random(owners, rng)
    return order[ranks(owners[order]) >= keep[owners[order]]]


def shortfall(owners: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A client's number, once for each row that it lacks."""
    return runs(np.maximum(wanted - np.bincount(owners, minlength=len(wanted)), 0))


def topped_up(
    owners: np.ndarray, labels: np.ndarray, least: np.ndarray, rng: Generator
) -> np.ndarray:
    """Moves rows to the clients that have fewer than `least`, each from few classes."""
    takers = shortfall(owners, least)
    if len(takers):
        moved = rng.choice(surplus_rows(owners, least, rng), len(takers), replace=False)
        owners[moved[stable_order(labels[moved])]] = takers
    return owners


def nearest_owners(
    keys: np.ndarray, owners: np.ndarray, held: np.ndarray, rng: Generator
) -> np.ndarray:
    """Gives each held-out row to the owner of a training row with the same key, or the nearest."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    above = np.minimum(np.searchsorted(keys, held), len(keys) - 1)
    below = np.maximum(above - 1, 0)
    nearest = np.where(held - keys[below] < keys[above] - held, keys[below], keys[above])
    low, high = np.searchsorted(keys, nearest), np.searchsorted(keys, nearest, "right")
    return owners[order[rng.integers(low, high)]]


def _evened(
    owners: np.ndarray, labels: np.ndarray, may_hold: np.ndarray, rng: Generator
) -> np.ndarray:
    """Evens the sizes as far as it can without giving a client a class it never trains on."""
    clients = len(may_hold)
    largest_first = np.argsort(-np.bincount(owners, minlength=clients), kind="stable")
    wanted = scattered(largest_first, equal_sizes(len(owners), clients))
    for _ in range(20):
        takers = rng.permutation(shortfall(owners, wanted))
        if not len(takers):
            break
        moved = surplus_rows(owners, wanted, rng)
        fits = may_hold[takers, labels[moved]]
        owners[moved[fits]] = takers[fits]
    return owners
