"""Graphs that put a view's rows in order and batch them. Each is traced once, for all views.

An order is a function of a key and a number (the epoch, window or step), so any of them can be
entered at any point.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from fedtf.reader import loading
from fedtf.reader.cache import Table
from fedtf.reader.draws import DEALING, augmenting_seed, permuted, seed_of
from fedtf.reader.loading import Pieces, Runs
from fedtf.reader.parsing import Parsing, Picked, Scaling
from fedtf.reader.recycling import Buffers
from fedtf.reader.tfdata import (
    ENDLESS,
    flat_map,
    for_each_iterator,
    inline_map,
    one_ahead,
    rebatched,
    with_length,
)
from fedtf.records.excerpts import Excerpts

Dataset: TypeAlias = tf.data.Dataset  # noqa: UP040, since its methods are called too.

WHOLE_EPOCH = 0  # As a batch's size, it lets views of all sizes share one trace.
_AHEAD = 2


@dataclass(frozen=True, kw_only=True)
class Batching:
    parsing: Parsing
    excerpts: Excerpts | None = None  # Reads the rows, where TensorFlow's ops would not do.
    size: int
    shuffled: bool = True
    drop_remainder: bool = True
    is_endless: bool = True
    fused: bool = False
    recycles: bool = False
    reads_ahead: bool = False
    chunk_size: int = 1
    bulk: int = 1  # How many batches are parsed at once, to share the cost of the call.

    @property
    def bulk_rows(self) -> int:
        return self.size * self.bulk

    @property
    def has_whole_bulks(self) -> bool:
        return self.is_endless or (self.drop_remainder and self.bulk == 1)


class Cached(NamedTuple):
    table: Table
    positions: tf.Tensor  # of the view's rows in the table


type Source = Cached | Pieces | Runs


class Progress(NamedTuple):
    key: tf.Tensor
    first_step: tf.Tensor
    epochs: tf.Tensor
    steps: tf.Tensor  # how many are left, or -1 for no end


def with_rows(batching: Batching, rows: Source, use: Callable[[Cached], Dataset]) -> Dataset:
    """`use(rows)`. Rows that are not cached are loaded as an iterator starts, and end with it."""
    if isinstance(rows, Cached):
        return use(rows)
    if isinstance(rows, Pieces):
        return flat_map(Dataset.range(1), lambda _: use(loaded(batching, rows)))
    return for_each_iterator(
        lambda: use(Cached(*loading.read(batching.excerpts, rows, tf.range(rows.ends[-1]))))
    )


def taking(batching: Batching, rows: Source) -> Callable[[Table, tf.Tensor], Table]:
    """`Table.take`, which where it can leaves the values for the parser's kernel to gather."""
    # XLA compiles for each size of table, so only the shared cache's is given to it.
    if batching.fused and isinstance(rows, Cached):
        return lambda table, picks: table.take(picks, Picked(table.values, picks))
    return Table.take


def with_buffers(
    batching: Batching, ahead: int, use: Callable[[Buffers | None], Dataset]
) -> Dataset:
    """Beside the batches that are ahead, a user's loop holds one, and briefly two."""
    if not batching.recycles:
        return use(None)
    row = math.prod(batching.parsing.x_shape), batching.parsing.x_type
    return for_each_iterator(lambda: use(Buffers(ahead + 2, *row)))


def loaded(
    batching: Batching, pieces: Pieces, table: Table | None = None, first: Any = 0
) -> Cached:
    schema = batching.parsing.schema
    table = table or loading.blank_table(schema, tf.reduce_sum(pieces.sizes))
    return Cached(table, loading.load(schema, batching.excerpts, pieces, table, first))


def epochs(batching: Batching, rows: Source, scaling: Scaling | None, at: Progress) -> Any:
    """A view that fits in memory. Only row numbers are shuffled and batched."""
    take = taking(batching, rows)

    def use(rows: Cached) -> Dataset:
        size = tf.size(rows.positions, tf.int64)
        skipped = at.first_step * (size if batching.size == WHOLE_EPOCH else batching.size)

        def order(epoch: tf.Tensor) -> tf.Tensor:
            order = _shuffled(batching, rows.positions, at.key, epoch)
            return order[tf.maximum(skipped - epoch * size, 0) :]

        picks = inline_map(Dataset.range(skipped // tf.maximum(size, 1), at.epochs), order)
        if batching.size != WHOLE_EPOCH:
            picks = rebatched(picks, batching.bulk_rows, batching.has_whole_bulks)
        return _parsed(batching, picks, partial(take, rows.table), scaling, at)

    return _batched(batching, with_rows(batching, rows, use), at)


def windows(
    batching: Batching, pieces: Pieces, count: tf.Tensor, scaling: Scaling | None, at: Progress
) -> Any:
    """A view too large for memory: each epoch is `count` equal windows, shuffled in turn.

    To read ahead, the next window is loaded into one half of a table while the other is used.
    """
    size, bulk = tf.reduce_sum(pieces.sizes), batching.bulk_rows
    skipped, room = at.first_step * batching.size, -(-size // count)
    halves = 2 if batching.reads_ahead else 1

    def window(table: Table, number: tf.Tensor) -> Dataset:
        epoch, place = number // count, number % count
        first, last = place * size // count, (place + 1) * size // count
        dealt = (
            _dealt(pieces, count, seed_of(at.key + DEALING, epoch)) if batching.shuffled else pieces
        )
        rows = loaded(batching, dealt.between(first, last), table, number % halves * room)
        order = _shuffled(batching, rows.positions, at.key, number)
        start, end = (epoch * size + edge - skipped for edge in (first, last))
        begin = tf.maximum(start, 0)

        # Cut on the grid of bulks, so that only those at the window's edges need joining.
        def piece(step: tf.Tensor) -> Table:
            low = tf.maximum(step * bulk, begin)
            return rows.table.take(order[low - start : (step + 1) * bulk - start])

        return inline_map(Dataset.range(begin // bulk, -(-end // bulk)), piece)

    first_window = skipped // size * count + ((skipped % size + 1) * count - 1) // size

    def all_windows(_: tf.Tensor) -> Dataset:
        table = loading.blank_table(batching.parsing.schema, halves * room)
        numbers = Dataset.range(first_window, tf.minimum(at.epochs, ENDLESS // count) * count)
        in_turn = one_ahead if batching.reads_ahead else flat_map
        return in_turn(numbers, partial(window, table))

    bulks = rebatched(flat_map(Dataset.range(1), all_windows), bulk, batching.has_whole_bulks)
    return _batched(batching, _parsed(batching, bulks, lambda rows: rows, scaling, at), at)


def chunks(
    batching: Batching,
    rows: Cached | Pieces,
    ends: tf.Tensor,
    scaling: Scaling | None,
    at: Progress,
) -> Any:
    """Each chunk is of the client of a random row. `ends` are where the clients' rows begin."""

    def use(rows: Cached) -> Dataset:
        def picks(step: tf.Tensor) -> tf.Tensor:
            shape = [batching.size // batching.chunk_size, 1 + batching.chunk_size]
            draws = tf.random.stateless_uniform(
                shape, seed_of(at.key, step), 0, 2**62, tf.int64, alg="philox"
            )
            after = tf.searchsorted(ends, draws[:, 0] % ends[-1], "right")[:, None]
            first, last = tf.gather(ends, after - 1), tf.gather(ends, after)
            places = tf.reshape(first + draws[:, 1:] % (last - first), [batching.size])
            return tf.gather(rows.positions, places)

        steps = Dataset.range(at.first_step, ENDLESS)
        return _parsed(batching, steps, lambda step: rows.table.take(picks(step)), scaling, at)

    return ready(with_rows(batching, rows, use), at)


def _shuffled(batching: Batching, values: tf.Tensor, key: tf.Tensor, number: Any) -> tf.Tensor:
    return permuted(values, key, number) if batching.shuffled else values


def _dealt(pieces: Pieces, hands: tf.Tensor, seed: tf.Tensor) -> Pieces:
    """Deals pieces like cards. They come sorted by label and client, so each hand has all kinds."""
    total = tf.size(pieces.sizes, tf.int64)
    rounds = -(-total // hands)
    seats = tf.argsort(
        tf.random.stateless_uniform([rounds, hands], seed, alg="philox"), stable=True
    )
    dealt = tf.reshape(tf.transpose(tf.cast(seats, tf.int64)) + tf.range(rounds) * hands, [-1])
    return pieces.take(tf.boolean_mask(dealt, dealt < total))


def _parsed(
    batching: Batching,
    batches: Dataset,
    rows_of: Callable[..., Table],
    scaling: Scaling | None,
    at: Progress,
) -> Dataset:
    def use(buffers: Buffers | None) -> Dataset:
        def parse(seed: tf.Tensor | None, batch: Any) -> Any:
            rows = batching.bulk_rows if batching.fused else None
            return batching.parsing(rows_of(batch), scaling, seed, rows, buffers=buffers)

        if batching.parsing.parser.augment:
            numbered = batches.enumerate(at.first_step)
            return inline_map(
                numbered, lambda step, batch: parse(augmenting_seed(at.key, step), batch)
            )
        return inline_map(batches, lambda batch: parse(None, batch))

    return with_buffers(batching, _AHEAD, use)


def _batched(batching: Batching, bulks: Dataset, at: Progress) -> Dataset:
    if batching.bulk == 1:
        return ready(bulks, at)
    batches = rebatched(bulks.prefetch(1), batching.size, batching.drop_remainder)
    return with_length(batches, at.steps)


def ready(dataset: Dataset, at: Progress, ahead: int = _AHEAD) -> Dataset:
    return with_length(dataset, at.steps).prefetch(ahead)
