"""What all views of one `load` share: the split, its parser, the budget and the cache."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError
from fedtf.quantize.fixed_point import QUICK_LIMIT
from fedtf.reader.cache import Cache, held_bytes
from fedtf.reader.loading import Pieces, Runs, pieces_of
from fedtf.reader.orders import Cached, Source
from fedtf.reader.parser import Parser
from fedtf.reader.parsing import Parsing, Scaling
from fedtf.reader.view import View
from fedtf.records import storage
from fedtf.records.dataset import StoredSplit
from fedtf.records.excerpts import Excerpts
from fedtf.records.scaling import BY_CLIENT, ClientScaling, divisor
from fedtf.records.schema import Rows

_SKEWED = 0.25  # The total variation between a client's labels and everyone's.
_DEALT_BLINDLY = ("iid", "stratified", "quantity", "sizes")
_PIECES_PER_CLASS, _MOST_PIECES, _MOST_SLICES = 4, 40, 8
_MOST_READS = 3  # times the rows that are wanted
_BULK_BYTES, _MOST_BULK = 2**23, 16
_LARGE_BATCH = 2**21  # Its parsing dwarfs the call.


class Supply:
    def __init__(self, split: StoredSplit, parser: Parser, memory: int) -> None:
        self.split, self.parser, self._memory = split, parser, memory
        self.stored, self.schema = split.dataset, split.dataset.schema
        self.first_client = self.stored.manifest.first_client
        self.budget_rows = memory // held_bytes(self.schema)
        self.is_cached = split.info.rows <= self.budget_rows
        if self.budget_rows < 2:
            raise FedtfError(f'memory={memory} bytes does not hold two rows. Try "1GiB".')
        parser.check(self.schema, self.stored.manifest.pooled["mean"])
        self._check_range()
        self.x_bytes = Parsing(parser, self.schema).x_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the cache, so that a view can be sent to another process."""
        return Supply, (self.split, self.parser, self._memory)

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self.split)

    @cached_property
    def _excerpts(self) -> Excerpts:
        return Excerpts.of(self.split)

    def read_each(self, files: list[int]) -> Iterator[Rows]:
        return (self._cache if self.is_cached else self.split).read_each(files)

    def column(self, view: View, name: str) -> np.ndarray:
        """One of the small arrays of `Rows`, for a view's rows in order."""
        runs, files = view.pieces(self.split.file_starts)
        needed = np.unique(files).tolist()
        parts = [getattr(rows, name) for rows in self.read_each(needed)]
        bases = np.cumsum([0, *map(len, parts)])[np.searchsorted(needed, files)]
        within = View(runs.clients, runs.starts - self.split.file_starts[files] + bases, runs.sizes)
        return np.concatenate([np.empty(0, np.int64), *parts])[within.positions()]

    def rows(self, view: View) -> Cached | Pieces:
        """A view that fits in memory, as a graph takes it."""
        if not self.is_cached:
            return pieces_of(self.split, view)[0]
        self._cache.fill(view.pieces(self.split.file_starts)[1].tolist())
        return Cached(self._cache.table, tf.constant(view.positions().astype(np.int32)))

    def excerpts_for(self, rows: Source) -> Excerpts | None:
        """None if TensorFlow's ops can read these rows, without reading too much else."""
        if not isinstance(rows, Pieces):
            return self._excerpts if isinstance(rows, Runs) else None
        starts = self.split.file_starts
        files = starts.searchsorted(rows.bases)
        is_sparse = (starts[files + 1] - starts[files]).sum() > _MOST_READS * np.sum(rows.sizes)
        return self._excerpts if is_sparse or storage.is_remote(self.stored.folder) else None

    def mixable_pieces(self, view: View, windows: int) -> Pieces:
        """The view's pieces, sorted by their clients' commonest label."""
        pieces, clients = pieces_of(self.split, view)
        # Clients may also differ in a quantity, a rare class or their values, which no count shows.
        partition = self.stored.manifest.recipe.get("partition", "").partition(":")[0]
        is_skewed, most = partition not in _DEALT_BLINDLY and np.ptp(clients) > 0, _MOST_PIECES
        if not self.schema.is_regression:
            counts = self.split.label_counts[clients]
            mixes, pooled = counts / counts.sum(1, keepdims=True), counts.sum(0) / counts.sum()
            pieces = pieces.take(np.argsort(counts.argmax(1), kind="stable"))
            is_skewed |= np.abs(mixes - pooled).sum(1).mean() / 2 >= _SKEWED
            most = min(_PIECES_PER_CLASS * int(np.count_nonzero(pooled)), most)
        if not is_skewed:
            return pieces
        # A window of a few skewed files would lack labels. Slices of more files mend that, at the
        # price of reading each file once for every slice.
        return pieces.sliced(min(-(-most * windows // len(clients)), _MOST_SLICES))

    def bulk(self, batch_size: int, sharing: int, training: bool) -> int:
        """How many batches to parse at once. Two such bulks are held, and saved in a checkpoint."""
        if training and self.parser.augment:
            return 1  # Each batch has draws of its own.
        share = 16 if self.is_cached else 64  # Windows take the whole budget themselves.
        held = min(self.split.info.rows // 8, self.budget_rows // share) * held_bytes(self.schema)
        room = min(_BULK_BYTES, held // sharing)
        # Only from the cache are rows parsed without a copy in their stored type.
        copied = 0 if self.is_cached else self.schema.row_bytes
        batch_bytes = batch_size * max(self.x_bytes, copied)
        return 1 if batch_bytes > _LARGE_BATCH else min(max(room // batch_bytes, 1), _MOST_BULK)

    def key(self, view: View, seed: object, purpose: str) -> int:
        return view.key(seed, purpose, self.split.client_starts, self.first_client)

    def parsing(self, clients: np.ndarray, training: bool) -> tuple[Parsing, Scaling | None]:
        """The parser's graph and statistics for these clients' rows."""
        augment = self.parser.augment if training and self.split.name == "train" else None
        parsing = Parsing(replace(self.parser, augment=augment), self.schema)
        ids, found = None, self._fixed_scaling()
        if self.parser.normalize in BY_CLIENT and len(clients):
            clients = np.unique(clients)
            found = self._client_scaling.of(clients)
            ids = tf.constant(clients + self.first_client, tf.int32) if len(clients) > 1 else None
        if self.parser.quantize and self.schema.dtype == "uint8":
            shift, by = found or (0, 1)
            reach = np.max(np.maximum(np.abs(shift), np.abs(255 - shift)) / by, initial=1)
            largest = min(self.parser.quantize.largest, QUICK_LIMIT)
            bound = (largest - 1) / 2**self.parser.quantize.bits
            parsing = replace(parsing, may_overflow=bool(reach * 1.001 > bound))
        if found is None:
            return parsing, None
        shift, by = (tf.constant(part, parsing.work_type) for part in found)
        return parsing, Scaling(shift, by, ids)

    def _check_range(self) -> None:
        """A value too large for the parser's type would become infinite."""
        if self.parser.quantize or self.parser.normalize in BY_CLIENT:
            return
        shift, by = self._fixed_scaling() or (0, 1)
        reach = np.max(np.abs(np.subtract([self.split.info.min, self.split.info.max], shift)) / by)
        if reach > float(self.parser.dtype.max):
            other_cure = ', or normalize="dataset"' * (self.parser.normalize != "dataset")
            raise FedtfError(
                f"Values reach {reach:.3g}, which {self.parser.dtype.name} cannot hold. "
                f"Pass a wider dtype{other_cure}."
            )

    def _fixed_scaling(self) -> tuple[np.ndarray, np.ndarray] | None:
        normalize, pooled = self.parser.normalize, self.stored.manifest.pooled
        pair: tuple[Any, ...]
        if normalize in ("unit", "symmetric"):
            pair = (0.0, 255.0) if normalize == "unit" else (128.0, 128.0)
        elif normalize == "dataset" or isinstance(normalize, tuple):
            given = (pooled["mean"], pooled["std"]) if normalize == "dataset" else normalize
            pair = tuple(np.multiply(part, self.schema.unit) for part in given)
        else:
            return None
        shift, std = (np.broadcast_to(part, (1, self.schema.channels)) for part in pair)
        return shift, divisor(std)

    @cached_property
    def _client_scaling(self) -> ClientScaling:
        if self.parser.normalize == "client" and self.split.name != "train":
            return ClientScaling(self.stored.split("train"))
        return ClientScaling(self.split, self.read_each)
