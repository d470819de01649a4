"""`fedtf.load`, and the view of a split that it returns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import humanfriendly
import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError, whole_number
from fedtf.ops.randomness import Seed
from fedtf.ops.tensors import known
from fedtf.reader import streams
from fedtf.reader.orders import Dataset
from fedtf.reader.parser import Parser
from fedtf.reader.preprocessor import Preprocessor
from fedtf.reader.supply import Supply
from fedtf.reader.tfdata import finished
from fedtf.reader.view import View
from fedtf.reader.workers import check_alike_on_all_workers
from fedtf.records import storage
from fedtf.records.dataset import StoredDataset
from fedtf.records.scaling import BY_CLIENT
from fedtf.records.summary import Summary
from fedtf.terminal import count_of

if TYPE_CHECKING:
    from fedtf.embedding.vgg16 import VGG16

_MOST_COHORTS = 2**20


def load(
    path: storage.Location,
    split: str = "train",
    parser: Parser | None = None,
    memory: int | str = "1GiB",
) -> Data:
    """Opens one split of a dataset. No rows are read until they are asked for.

    `memory`, in bytes or as a text such as "512MiB", bounds the rows that are held.
    """
    try:
        budget = humanfriendly.parse_size(memory) if isinstance(memory, str) else int(memory)
    except humanfriendly.InvalidSize, TypeError, ValueError, OverflowError:
        raise FedtfError(f'memory takes bytes, or a size such as "1GiB", not {memory!r}.') from None
    if not isinstance(parser, Parser | None):
        raise FedtfError(f"parser takes a fedtf.Parser(...), not {parser!r}.")
    stored = StoredDataset(path).split(split)
    return Data(Supply(stored, parser or Parser(), budget), View.whole(stored.client_starts))


class Data:
    """Some of a split's rows. Arrays by client follow `client_ids`, and ids are always global."""

    def __init__(self, supply: Supply, view: View) -> None:
        self._supply, self._view = supply, view

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        counts = f"{count_of(len(self), 'row')} of {count_of(self.num_clients, 'client')}"
        return f"<fedtf.Data {self._supply.stored.folder}, {self._supply.split.name}: {counts}>"

    @property
    def num_clients(self) -> int:
        return len(self._view.members)

    @property
    def client_ids(self) -> np.ndarray:
        return self._view.members + self._supply.first_client

    @property
    def client_sizes(self) -> np.ndarray:
        return self._view.member_sizes.copy()

    @property
    def client_names(self) -> list[str] | None:
        names = self._supply.stored.manifest.client_names
        return names and [names[member] for member in self._view.members.tolist()]

    @property
    def class_names(self) -> list[str] | None:
        """None for regression."""
        return _listed(self._supply.schema.class_names)

    @property
    def column_names(self) -> list[str] | None:
        return _listed(self._supply.schema.column_names)

    @property
    def label_counts(self) -> np.ndarray:
        """`[clients, classes]`"""
        return self._label_counts.copy()

    @cached_property
    def _label_counts(self) -> np.ndarray:
        split, view = self._supply.split, self._view
        counts = split.label_counts[view.members]
        # Only a client that the view cuts needs its labels read.
        cut = np.flatnonzero(view.member_sizes != split.client_sizes[view.members])
        for member in cut if counts.size else ():
            labels = self._supply.column(view.of_clients([view.members[member]]), "labels")
            counts[member] = np.bincount(labels, minlength=counts.shape[1])
        return counts

    @property
    def source_rows(self) -> np.ndarray:
        """Each row's position in its split of the source, in the order of `batches`."""
        with streams.on_host():
            return self._supply.column(self._view, "source_rows")

    def steps(self, batch_size: int, drop_remainder: bool = False) -> int:
        """The number of batches in one pass."""
        return streams.steps_in(len(self), batch_size, drop_remainder)

    def client(self, client: int | str) -> Data:
        """The view of one client, by id or by name."""
        return self.clients([client])

    def clients(self, clients: Iterable[int | str]) -> Data:
        wanted = self._places(clients)
        if len(set(wanted)) < len(wanted):
            raise FedtfError("A client is listed twice.")
        view = self._view.of_clients(wanted)
        for absent in set(wanted).difference(view.clients.tolist()):
            raise FedtfError(f"Client {absent + self._supply.first_client} is not in this view.")
        return Data(self._supply, view)

    def shard(self, index: int, count: int, by: str = "clients", redundancy: float = 0.0) -> Data:
        """The view of device `index` of `count`. Together the devices hold each row once.

        `by="clients"` gives each whole clients, balanced by rows, and `by="rows"` equal shares.
        `redundancy=μ` adds μ × all rows, from the devices that follow.
        """
        index = whole_number("index", index, 0, whole_number("count", count, 1) - 1)
        (view,) = self._view.shards(count, by, redundancy, range(index, index + 1))
        return Data(self._supply, view)

    def batches(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """One pass in stored order, for evaluation."""
        if batch_size == len(self) == 0:  # As in `client.batches(len(client))`.
            batch_size = 1
        with streams.on_host():
            options: dict[str, Any] = {"count": 1, "drop_remainder": drop_remainder}
            return finished(
                streams.epochs(
                    self._supply, self._view, batch_size, seed=0, shuffled=False, **options
                )
            )

    def stream(
        self,
        batch_size: int,
        *,
        seed: Seed,
        epochs: int | None = None,
        start_step: int = 0,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Shuffled batches, without end by default. Every epoch holds each row once.

        Iterating again repeats the order. `start_step=n` continues where batch n would be.
        """
        return self.per_device(
            batch_size,
            1,
            seed=seed,
            by="rows",
            epochs=epochs,
            start_step=start_step,
            drop_remainder=drop_remainder,
        )[0]

    def per_device(
        self,
        batch_size: int,
        devices: int | Sequence[Any],
        *,
        seed: Seed,
        by: str = "clients",
        redundancy: float = 0.0,
        epochs: int | None = None,
        start_step: int = 0,
        drop_remainder: bool = False,
    ) -> list[Dataset]:
        """A stream of each device's `shard`. `batch_size` is that of all devices together.

        `devices` is a count, or a list of devices to which the batches are then copied ahead.
        """
        seed, start_step = _known(seed, start_step)
        listed = devices if isinstance(devices, list | tuple) else ()
        names = [str(getattr(d, "name", d)).replace("physical_device", "device") for d in listed]
        for odd in (name for name in names if ":" not in name):
            raise FedtfError(f"devices takes a count, or names such as 'GPU:0', not {odd!r}.")
        count = whole_number("devices", len(names) or devices, 1)
        views = self._view.shards(count, by, redundancy, range(count))
        self._check_streams(views, batch_size, may_be_empty=False)
        with streams.on_host():
            made = [
                self._stream(
                    view, batch_size // count, count, seed, epochs, start_step, drop_remainder
                )
                for view in views
            ]
            made = list(map(finished, made))
        return [streams.placed(*pair) for pair in zip(made, names)] or made

    def distribute(
        self,
        strategy: tf.distribute.Strategy,
        batch_size: int,
        *,
        seed: Seed,
        by: str = "rows",
        redundancy: float = 0.0,
        epochs: int | None = None,
        start_step: int = 0,
        drop_remainder: bool = False,
    ) -> Any:
        """A distributed dataset: each replica gets the stream of its `shard`.

        A worker reads only its own replicas' files. With `epochs`, all replicas take the same
        number of steps, and one that runs out early gets empty batches. With `drop_remainder`,
        all stop when the first has no whole batch left.
        """
        if isinstance(strategy, tf.distribute.ParameterServerStrategy):
            raise FedtfError("With parameter servers, give create_per_worker_dataset a stream.")
        seed, start_step = _known(seed, start_step)
        check_alike_on_all_workers(strategy, self._supply, self._view)
        count = strategy.num_replicas_in_sync
        views = self._view.shards(count, by, redundancy, range(count))
        self._check_streams(views, batch_size, may_be_empty=epochs is not None)
        size, steps = batch_size // count, None
        if epochs is not None:
            deciding = min(views, key=len) if drop_remainder else max(views, key=len)
            rows = len(deciding) * whole_number("epochs", epochs)
            steps = max(streams.steps_in(rows, size, drop_remainder) - start_step, 0)

        def of_worker(context: tf.distribute.InputContext) -> Dataset:
            local = count // context.num_input_pipelines
            own = views[context.input_pipeline_id * local :][:local]
            with streams.on_host():
                made = [
                    self._stream(v, size, local, seed, epochs, start_step, drop_remainder)
                    for v in own
                ]
                return finished(streams.in_turn(made, steps))

        return strategy.distribute_datasets_from_function(of_worker)

    def chunks(
        self, batch_size: int, chunk_size: int, *, seed: Seed, start_step: int = 0
    ) -> Dataset:
        """Endless batches in which each run of `chunk_size` rows is one client's.

        Rows are drawn with replacement, and every row is equally likely.
        """
        self._check_streams([self._view], batch_size, may_be_empty=False)
        seed, start_step = _known(seed, start_step)
        with streams.on_host():
            arguments = batch_size, chunk_size, seed, start_step
            return finished(streams.chunks(self._supply, self._view, *arguments))

    def rounds(
        self,
        clients_per_round: int | None = None,
        batch_size: int | None = None,
        *,
        seed: Seed,
        local_epochs: int | None = None,
        local_steps: int | None = None,
        cohorts: Iterable[Iterable[int | str]] | None = None,
        start_round: int = 0,
    ) -> Dataset:
        """A `Round` for each cohort: its clients' batches, stacked and padded with zeros.

        Cohorts are drawn without end from the clients that have rows, or are listed in `cohorts`.
        Each client takes `local_epochs` (by default one) or `local_steps`.
        """
        self._check_streams([self._view], batch_size, may_be_empty=False)
        seed, start_round = _known(seed, start_round)
        given = None if cohorts is None else list(map(self._places, _all_of(cohorts)))
        with streams.on_host():
            arguments = (batch_size or 0, local_epochs, local_steps, seed, start_round)
            made = streams.rounds(self._supply, self._view, clients_per_round, given, *arguments)
            return finished(made)

    def preprocessor(self, client: int | str | None = None) -> Preprocessor:
        """The parser as a `tf.Module`, which turns raw rows into the `x` that training saw.

        With a normalisation by client, `client` says whose statistics to use.
        """
        members = self._view.members if client is None else self.client(client)._view.members
        if self._supply.parser.normalize in BY_CLIENT and len(members) != 1:
            raise FedtfError("This parser normalises by client. Say whose rows: client=...")
        with streams.on_host():
            parsing, scaling = self._supply.parsing(members, training=False)
        na = self._supply.stored.manifest.na
        # New rows need not be within the range of the stored ones.
        return Preprocessor(replace(parsing, may_overflow=True), scaling, na == "missing")

    def embed(
        self,
        model: "VGG16 | None" = None,  # noqa: UP037, or `inspect.signature` would need Keras.
        *,
        out: storage.Location,
        normalize: str | None = None,
        size: int | None = None,
        pool: int = 1,
        batch_size: int | None = None,
        overwrite: bool = False,
    ) -> Summary:
        """Writes a dataset of VGG16's features, with the same splits, clients and rows."""
        from fedtf.embedding.embed import embed

        split = self._supply.split
        if (len(self), self.num_clients) != (split.info.rows, len(split.client_sizes)):
            raise FedtfError("embed takes a whole dataset. For one client, export it first.")
        return embed(
            self._supply.stored.folder,
            out,
            model,
            normalize=normalize,
            size=size,
            pool=pool,
            batch_size=batch_size,
            overwrite=overwrite,
        )

    def _places(self, clients: Iterable[Any]) -> list[int]:
        if isinstance(clients, str | bytes) or not np.iterable(clients):
            raise FedtfError(f"Expected a list of clients, not {clients!r}.")
        plain = (known("A client", client) for client in clients)
        index = self._supply.stored.client_index
        return [index(c.decode() if isinstance(c, bytes) else c) for c in plain]

    def _check_streams(self, views: list[View], batch_size: int | None, may_be_empty: bool) -> None:
        if whole_number("batch_size", batch_size, 1) % len(views):
            raise FedtfError(f"A batch of {batch_size} does not divide among {len(views)} devices.")
        if not len(self):
            raise FedtfError(f"{self} has no rows to stream.")
        for device, view in enumerate(views):
            if not len(view) and not may_be_empty:
                other_cure = ', or by="rows"' * (len(self) >= len(views))
                raise FedtfError(f"Device {device} would get no rows. Use fewer{other_cure}.")

    def _stream(
        self, view: View, size: int, sharing: int, seed: Seed, epochs: Any, start: int, drop: bool
    ) -> Dataset:
        options = {"count": epochs, "start_step": start, "drop_remainder": drop, "sharing": sharing}
        return streams.epochs(self._supply, view, size, seed=seed, shuffled=True, **options)


def _known(seed: Seed, start: int) -> Any:
    return known("The seed of batches", seed), known("The start of batches", start)


def _all_of(cohorts: Any) -> list[Any]:
    if not np.iterable(cohorts):
        raise FedtfError(f"cohorts takes a list of clients for each round, not {cohorts!r}.")
    if len(listed := list(islice(cohorts, _MOST_COHORTS + 1))) > _MOST_COHORTS:
        raise FedtfError(f"cohorts must end, after at most {_MOST_COHORTS:,} rounds.")
    return listed


def _listed(names: tuple[str, ...] | None) -> list[str] | None:
    return None if names is None else list(names)
