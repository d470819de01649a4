"""The partitioners that invent clients. Each is a pure function of labels and a generator."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fedtf.errors import FedtfError, whole_number
from fedtf.pipelines.partitioners.base import (
    Partitioner,
    apportion,
    deal,
    equal_sizes,
    label_counts,
    narrow,
    positive,
    runs,
    scattered,
    sorted_at_random,
    topped_up,
)


@dataclass(frozen=True)
class Iid(Partitioner):
    """A random share each."""

    even = True

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        return rng.permutation(narrow(runs(equal_sizes(len(labels), clients))))


@dataclass(frozen=True)
class Stratified(Partitioner):
    """An equal share of every class: the label-sorted rows are dealt like cards."""

    even = True

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        seats = np.resize(rng.permutation(clients), len(labels))
        return scattered(sorted_at_random(labels, rng), seats)

    def follow(
        self, labels: np.ndarray, owners: np.ndarray, held: np.ndarray, rng: Generator
    ) -> np.ndarray:
        clients = int(owners.max()) + 1
        if labels.dtype.kind != "f":
            counts = label_counts(labels, owners, clients, int(labels.max()) + 1)
            if (counts.all(0) != counts.any(0)).any():  # Some class was too small to go round.
                return super().follow(labels, owners, held, rng)
        return self.assign(held, clients, rng)


@dataclass(frozen=True)
class Shards(Partitioner):
    """A few runs of the label-sorted rows each (McMahan et al., 2017)."""

    per_client: int = 2

    reads_quantities = True

    def __post_init__(self) -> None:
        whole_number("per_client", self.per_client, 1)

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        shards = clients * self.per_client
        if shards > len(labels):
            raise FedtfError(
                f"{len(labels):,} training rows cannot make {shards:,} shards. "
                "Lower per_client or --clients."
            )
        holders = rng.permutation(shards) % clients
        in_order = np.repeat(holders, equal_sizes(len(labels), shards))
        return scattered(sorted_at_random(labels, rng), in_order)


@dataclass(frozen=True)
class Dirichlet(Partitioner):
    """Label skew from a Dirichlet distribution, with nothing drawn twice.

    Each class is shared out in proportions drawn over the clients (Yurochkin et al., 2019). With
    `equal`, each client draws its mix of classes instead (Hsu et al., 2019), and the mixes are
    scaled until they use every row.
    """

    alpha: float = 0.5
    min_size: int = 1
    equal: bool = False

    needs_classes = True

    def __post_init__(self) -> None:
        positive("alpha", self.alpha)
        whole_number("min_size", self.min_size, 1)

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        if self.min_size * clients > len(labels):
            raise FedtfError(
                f"{len(labels):,} training rows cannot give {clients:,} clients {self.min_size:,} "
                "each. Lower min_size or --clients."
            )
        totals = np.bincount(labels)
        shape = (clients, len(totals))
        # Gamma draws as logarithms, since at a small alpha the draws themselves round to 0.
        alpha = np.clip(self.alpha, 1e-12, 1e12)
        logs = np.log(rng.gamma(alpha + 1, size=shape)) - rng.exponential(size=shape) / alpha
        least = np.full(clients, self.min_size)
        if self.equal:
            least = equal_sizes(len(labels), clients)
            logs[:, totals == 0] = -np.inf
            weights = np.exp(logs - logs.max(1, keepdims=True)) + 1e-30
            for _ in range(30):  # Sinkhorn's scaling
                weights *= (totals + 1e-30) / weights.sum(0)
                weights *= (least / weights.sum(1))[:, None]
        else:
            weights = np.exp(logs - logs.max(0))
        return topped_up(deal(labels, apportion(weights, totals, rng), rng), labels, least, rng)


@dataclass(frozen=True)
class Classes(Partitioner):
    """Exactly `per_client` classes each. A class's rows are shared equally among its holders."""

    per_client: int = 2

    needs_classes = True

    def __post_init__(self) -> None:
        whole_number("per_client", self.per_client, 1)

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        totals = np.bincount(labels)
        holders = self._holders(totals, clients, rng)
        # No class has more holders than there are clients, so none comes round twice.
        hands = runs(holders).reshape(self.per_client, clients).T.copy()
        holds = np.zeros((clients, len(totals)), bool)
        holds[np.arange(clients)[:, None], hands] = True
        # Swaps between random pairs, so that all sets of classes occur.
        for _ in range(20 + 2 * self.per_client):
            pairs = rng.permutation(clients)[: clients // 2 * 2].reshape(2, -1)
            slots = rng.integers(self.per_client, size=pairs.shape)
            cards = hands[pairs, slots]
            fit = ~holds[pairs, cards[::-1]].any(0)
            pairs, slots, cards = pairs[:, fit], slots[:, fit], cards[:, fit]
            hands[pairs, slots] = cards[::-1]
            holds[pairs, cards], holds[pairs, cards[::-1]] = False, True
        share, extra = np.divmod(totals, np.maximum(holders, 1))
        return deal(labels, holds * (share + (holds.cumsum(0) <= extra)), rng)

    def _holders(self, totals: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        """How many clients hold each class: as nearly the same number as its rows allow."""
        places, present = clients * self.per_client, np.count_nonzero(totals)
        most = np.minimum(totals, clients)
        request = f"{clients:,} clients cannot have {self.per_client:,} classes each"
        if self.per_client > present:
            raise FedtfError(f"{request}: the training rows have {present:,}.")
        if places < present:
            raise FedtfError(f"{request} and hold all {present:,}. Raise per_client or --clients.")
        if places > most.sum():
            raise FedtfError(f"{request}: some classes have too few rows. Lower one of the two.")
        holders = np.zeros_like(totals)
        for done, label in enumerate(sorted_at_random(most, rng)):
            holders[label] = min(most[label], max(1, places // (len(totals) - done)))
            places -= holders[label]
        return holders


@dataclass(frozen=True)
class Quantity(Partitioner):
    """Random rows, in log-normal sizes."""

    sigma: float = 1.0

    def __post_init__(self) -> None:
        if self.sigma:
            positive("sigma", self.sigma)

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        logs = rng.normal(size=clients)
        weights = np.exp((logs - logs.max()) * min(self.sigma, 1e6))
        return rng.permutation(runs(1 + apportion(weights, len(labels) - clients, rng)))


@dataclass(frozen=True)
class Sizes(Partitioner):
    """Random rows, in the given proportions."""

    proportions: tuple[float, ...]

    def __post_init__(self) -> None:
        for proportion in self.proportions:
            positive("Each size", proportion)

    def fixed_clients(self) -> int:
        return len(self.proportions)

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        weights = np.array(self.proportions) / max(self.proportions)
        owners = rng.permutation(runs(apportion(weights, len(labels), rng)))
        return topped_up(owners, labels, np.ones(clients, int), rng)


@dataclass(frozen=True)
class Feature(Partitioner):
    """A range of one column's values each, blurred by noise as `strictness` falls to 0."""

    column: str
    strictness: float = 1.0

    reads_quantities = True

    def __post_init__(self) -> None:
        if not 0 <= self.strictness <= 1:
            raise FedtfError(f"strictness must be from 0 to 1, not {self.strictness!r}.")

    def key_column(self) -> str:
        return self.column

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        order = sorted_at_random(labels, rng)
        if self.strictness < 1:
            # Ranks are blurred rather than values, so that outliers do not set the scale.
            ranks, noise = np.linspace(0, 1, len(order)), rng.random(len(order))
            order = order[np.argsort(self.strictness * ranks + (1 - self.strictness) * noise)]
        return scattered(order, runs(equal_sizes(len(order), clients)))


@dataclass(frozen=True)
class Function(Partitioner):
    """A user's own `function(labels, clients, rng)`."""

    function: Callable[[np.ndarray, int, Generator], np.ndarray]

    reads_quantities = True

    def assign(self, labels: np.ndarray, clients: int, rng: Generator) -> np.ndarray:
        try:
            return np.asarray(self.function(labels.copy(), clients, rng))
        except Exception as error:
            raise FedtfError(
                f"Your partitioner, called with (labels, clients, rng), raised {error!r}."
            ) from error
