"""Decides each row's split, client and place. A pure function of labels, keys and the seed."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from fedtf.errors import FedtfError, whole_number
from fedtf.pipelines import limits
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.options import Selection
from fedtf.pipelines.partitioners import base, describe
from fedtf.pipelines.partitioners.base import Partitioner
from fedtf.pipelines.partitioners.owners import ByColumn, Owners, PerFile
from fedtf.pipelines.planning.pool import TRAIN, UNUSED, Pool
from fedtf.pipelines.planning.selection import select
from fedtf.records.schema import SPLITS

DEFAULT_CLIENTS = 10


@dataclass(frozen=True, kw_only=True)
class Recipe:
    partitioner: Partitioner | Owners
    clients: int | None = None
    seed: int = 0
    selection: Selection = field(default_factory=Selection)

    def __post_init__(self) -> None:
        whole_number("--seed", self.seed)
        if self.clients is not None:
            whole_number("--clients", self.clients, 1, limits.CLIENTS)

    @property
    def owner_columns(self) -> tuple[str, ...]:
        """The columns that name a row's client or group."""
        client = self.partitioner.name if isinstance(self.partitioner, ByColumn) else None
        return tuple(dict.fromkeys(name for name in (client, self.selection.group) if name))

    @property
    def key_columns(self) -> tuple[str, ...]:
        """All the columns that planning needs."""
        key = self.partitioner.key_column()
        return (*self.owner_columns, key) if key else self.owner_columns


@dataclass(frozen=True, kw_only=True)
class Plan:
    pool: Pool
    # For each row of the pool. A position counts through all splits; an unused row's is -1.
    splits: np.ndarray
    clients: np.ndarray
    positions: np.ndarray
    client_names: list[str] | None
    # By split, for those that have rows.
    client_sizes: dict[str, np.ndarray]
    label_counts: dict[str, np.ndarray]
    notes: list[str]


def plan(pool: Pool, recipe: Recipe) -> Plan:
    partitioner, names = recipe.partitioner, None
    rng = np.random.default_rng([recipe.seed, 2])
    real = partitioner.owners(pool) if isinstance(partitioner, Owners) else None
    real_codes = None if real is None else real.codes
    pool, splits, notes = select(pool, recipe.selection, real_codes, recipe.seed)
    if isinstance(partitioner, Partitioner):
        count = _client_count(pool, recipe, partitioner.fixed_clients())
        clients = _draw(pool, splits, partitioner, count, rng)
    else:
        assert real is not None
        clients, names = real.codes, list(real.names)
        if isinstance(partitioner, ByColumn | PerFile):  # A client needs a selected row.
            present = np.bincount(clients[splits != UNUSED], minlength=len(names)) > 0
            clients = (np.cumsum(present, dtype=np.int32) - 1)[clients]
            names = [name for name, is_present in zip(names, present) if is_present]
        count = _client_count(pool, recipe, len(names))

    positions, placed = np.full(len(splits), -1), 0
    sizes, label_counts = {}, {}
    classes = len(pool.class_names or ())
    for index, name in enumerate(SPLITS):
        rows = np.flatnonzero(splits == index)
        if not len(rows):
            continue
        owners = clients[rows]
        # Training rows are stored shuffled, so that any file of a client is a fair sample of it.
        order = base.sorted_at_random(owners, rng) if index == TRAIN else base.stable_order(owners)
        positions[order if len(rows) == len(splits) else rows[order]] = np.arange(
            placed, placed + len(rows)
        )
        placed += len(rows)
        sizes[name] = np.bincount(owners, minlength=count)
        label_counts[name] = (
            base.label_counts(pool.labels[rows], owners, count, classes)
            if classes
            else np.zeros((count, 0), np.int64)
        )
    return Plan(
        pool=pool,
        splits=splits,
        clients=clients,
        positions=positions,
        client_names=names,
        client_sizes=sizes,
        label_counts=label_counts,
        notes=notes,
    )


def _client_count(pool: Pool, recipe: Recipe, fixed: int | None) -> int:
    if fixed and recipe.clients not in (None, fixed):
        raise FedtfError(
            f"{describe(recipe.partitioner).partition(':')[0]} sets the number of clients, to "
            f"{fixed:,}. Leave out --clients."
        )
    count = whole_number(
        "The number of clients", fixed or recipe.clients or DEFAULT_CLIENTS, 1, limits.CLIENTS
    )
    if count * len(pool.class_names or ()) > limits.LABEL_COUNTS:
        raise FedtfError(f"Clients times classes is past the limit of {limits.LABEL_COUNTS:,}.")
    return count


def _draw(
    pool: Pool, splits: np.ndarray, partitioner: Partitioner, count: int, rng: Generator
) -> np.ndarray:
    """Runs a partitioner, and holds it to the rules that all of them share."""
    if partitioner.needs_classes and pool.class_names is None:
        raise FedtfError(
            f"{describe(partitioner).partition(':')[0]} needs classes, and these labels are for "
            "regression. Try shards or feature, or pass --task classification."
        )
    keys = pool.labels
    if column := partitioner.key_column():
        found = pool.keys[column]
        keys = (found.codes if isinstance(found, Coded) else found).astype(np.float64)
        keys[np.isnan(keys)] = np.nan_to_num(np.nanmean(keys[splits == TRAIN]))
    training = keys[splits == TRAIN]
    if count > len(training):
        raise FedtfError(
            f"{count:,} clients need a training row each, and there are {len(training):,}. "
            "Lower --clients."
        )
    owners = partitioner.assign(training, count, rng)
    is_whole = owners.shape == training.shape and owners.dtype.kind in "biu"
    if not is_whole or owners.min() < 0 or owners.max() >= count:
        raise FedtfError(
            f"A partitioner must return an integer from 0 to {count - 1:,} for each of the "
            f"{len(training):,} training rows, not {np.array2string(owners, threshold=6):.60}, "
            f"of the shape {owners.shape}."
        )
    owners = owners.astype(np.int32)
    for empty in np.flatnonzero(np.bincount(owners, minlength=count) == 0)[:1]:
        raise FedtfError(f"The partitioner left client {empty} with no training rows.")
    clients = np.zeros(len(splits), np.int32)
    clients[splits == TRAIN] = owners
    for index, own_rng in enumerate(rng.spawn(2), 1):
        if (held := splits == index).any():
            clients[held] = partitioner.follow(training, owners, keys[held], own_rng)
    return clients
