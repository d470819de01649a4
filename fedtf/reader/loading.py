"""The second source of rows: files, or parts of them, read and checked for one iterator."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedtf.ops.tensors import checked
from fedtf.reader.cache import Table, row_layout
from fedtf.reader.fetching import fetched
from fedtf.reader.view import View
from fedtf.records.dataset import StoredSplit
from fedtf.records.excerpts import Excerpts
from fedtf.records.layout import EXACT_LABEL, Layout, layout_of
from fedtf.records.manifest import REMEDY
from fedtf.records.schema import Schema

# How many there are, and what gives each one's rows with their places among all.
type _Parts = tuple[tf.Tensor, Callable[[tf.Tensor], tuple[Table, tf.Tensor]]]


class Runs(NamedTuple):
    """A view's `starts` and `ends`, as tensors."""

    starts: tf.Tensor
    ends: tf.Tensor

    @staticmethod
    def of(view: View) -> Runs:
        return Runs(tf.constant(view.starts), tf.constant(view.ends))

    def positions(self, places: tf.Tensor) -> tf.Tensor:
        """In the split, of these places among the view's rows."""
        runs = tf.searchsorted(self.ends, places, "right") - 1
        return places + tf.gather(self.starts, runs) - tf.gather(self.ends, runs)


class Pieces(NamedTuple):
    """Runs of rows, each within one file."""

    paths: tf.Tensor
    checksums: tf.Tensor
    bases: tf.Tensor  # the position of the file's first row
    firsts: tf.Tensor  # the run's first row in its file
    sizes: tf.Tensor

    def runs(self) -> Runs:
        return Runs(self.bases + self.firsts, tf.pad(tf.cumsum(self.sizes), [[1, 0]]))

    def take(self, picks: tf.Tensor) -> Pieces:
        return Pieces(*(tf.gather(part, picks) for part in self))

    def sliced(self, slices: int) -> Pieces:
        ends = self.sizes[:, None] * np.arange(slices + 1) // slices
        each = self.take(np.repeat(np.arange(len(self.sizes)), slices))
        firsts, sizes = (tf.reshape(part, [-1]) for part in (ends[:, :-1], np.diff(ends)))
        return each._replace(firsts=each.firsts + firsts, sizes=sizes)

    def between(self, first: tf.Tensor, last: tf.Tensor) -> Pieces:
        """The rows from `first` up to `last`, counted through all the pieces."""
        starts = tf.cumsum(self.sizes, exclusive=True)
        low, high = (tf.clip_by_value(end - starts, 0, self.sizes) for end in (first, last))
        cut = self._replace(firsts=self.firsts + low, sizes=high - low)
        return cut.take(tf.where(high > low)[:, 0])


def pieces_of(split: StoredSplit, view: View) -> tuple[Pieces, np.ndarray]:
    """The view's rows in order, and each piece's first client.

    Clients that follow each other in a file are one piece, read once.
    """
    runs, files = view.pieces(split.file_starts)
    begins = np.ones(len(files), bool)
    begins[1:] = (np.diff(files) != 0) | (np.diff(runs.starts) != runs.sizes[:-1])
    sizes = np.diff(np.append(runs.ends[:-1][begins], len(runs)))
    distinct, files = np.unique(files[begins], return_inverse=True)
    entries = [split.info.files[file] for file in distinct]
    paths = np.array([str(split.dataset.folder / entry.name) for entry in entries], object)
    checksums = np.array([int(entry.checksum, 16) for entry in entries], np.uint64).view(np.int64)
    bases = split.file_starts[distinct[files]]
    firsts = runs.starts[begins] - bases
    columns = (tf.constant(paths[files], tf.string), checksums[files], bases, firsts, sizes)
    return Pieces(*map(tf.convert_to_tensor, columns)), runs.clients[begins]


def blank_table(schema: Schema, rows: tf.Tensor) -> Table:
    """Room for `rows` rows. `Empty` is stateful, so no two iterators can be given the same."""
    rows = tf.cast(rows, tf.int32)
    layout = row_layout(schema)
    return Table(*(tf.raw_ops.Empty(shape=[rows, *shape], dtype=dtype) for shape, dtype in layout))


def load(
    schema: Schema, excerpts: Excerpts | None, pieces: Pieces, table: Table, first: Any
) -> tf.Tensor:
    """Overwrites `table` from row `first` with the pieces' rows, then returns their positions.

    Writing in place lets windows reuse their memory. Without `excerpts`, each file is read whole.
    """
    first = tf.cast(first, tf.int32)
    count, part_at = _in_excerpts(excerpts, pieces) if excerpts else _in_files(schema, pieces)

    def add(index: tf.Tensor, rows: tf.Tensor) -> Any:
        found, places = part_at(index)
        places = first + tf.cast(places, tf.int32)
        written = [
            tf.raw_ops.InplaceUpdate(x=_in_words(whole), i=places, v=_in_words(part))
            for whole, part in zip(table, found)
        ]
        with tf.control_dependencies(written):
            rows += tf.size(places)
        # The index waits for nothing, so the next files are read meanwhile.
        return index + 1, rows

    start = tf.constant(0, tf.int64), 0
    _, rows = tf.while_loop(lambda n, _: n < count, add, start, parallel_iterations=3)
    return first + tf.range(rows)


def _in_files(schema: Schema, pieces: Pieces) -> _Parts:
    ends, layout = pieces.runs().ends, layout_of(schema)

    def part_at(index: tf.Tensor) -> tuple[Table, tf.Tensor]:
        records = _records(schema, Pieces(*(part[index] for part in pieces)))
        rows = _decoded(layout, records[:, layout.values], records[:, layout.tail])
        return rows, tf.range(ends[index], ends[index + 1])

    return tf.size(pieces.sizes, tf.int64), part_at


def _in_excerpts(excerpts: Excerpts, pieces: Pieces) -> _Parts:
    runs, at_once = pieces.runs(), excerpts.rows_at_once

    def part_at(index: tf.Tensor) -> tuple[Table, tf.Tensor]:
        """Of whole pieces, or a large file might be fetched twice."""
        edges = tf.minimum(tf.stack([index, index + 1]) * at_once, runs.ends[-1])
        places = tf.range(*tf.unstack(tf.gather(runs.ends, tf.searchsorted(runs.ends, edges))))
        found, picks = read(excerpts, runs, places)
        return found, tf.gather(places, tf.math.invert_permutation(picks))

    return -(-runs.ends[-1] // at_once), part_at


def read(excerpts: Excerpts | None, runs: Runs, places: tf.Tensor) -> tuple[Table, tf.Tensor]:
    """A table of the rows at these places of the runs, each once, and where it has each."""
    assert excerpts
    values, tails, picks = fetched(excerpts, runs.positions(places))
    return _decoded(excerpts.layout, values, tails), picks


def _in_words(rows: tf.Tensor) -> tf.Tensor:
    """The same memory as floats, which `InplaceUpdate` copies up to 14 times as fast as bytes."""
    row_bytes = rows.dtype.size * math.prod(rows.shape[1:])
    for word in (tf.float64, tf.float32, tf.float16):
        if word.size > rows.dtype.size and not row_bytes % word.size:
            shape = [-1, row_bytes // word.size, word.size // rows.dtype.size]
            return tf.bitcast(tf.reshape(rows, shape), word)
    return rows


def _records(schema: Schema, piece: Pieces) -> tf.Tensor:
    content = tf.io.read_file(piece.paths)
    sound = tf.bitcast(tf.fingerprint(content[None])[0], tf.int64) == piece.checksums
    cure = f" is damaged: its checksum differs from the manifest's. {REMEDY}"
    content = checked(content, sound, tf.strings.join([piece.paths, cure]))
    records = tf.reshape(tf.io.decode_raw(content, tf.uint8), [-1, layout_of(schema).record_bytes])
    return records[piece.firsts : piece.firsts + piece.sizes]


def _decoded(layout: Layout, values: tf.Tensor, tails: tf.Tensor) -> Table:
    """`Layout.decode`, in TensorFlow ops."""
    schema = layout.schema

    def feature(name: str) -> tf.Tensor:
        span, first = layout.spans[name], layout.tail.start
        return tails[:, span.start - first : span.stop - first]

    def varints(name: str) -> tf.Tensor:
        digits = tf.cast(feature(name) & 0x7F, tf.int64)
        return tf.reduce_sum(digits * 128 ** np.arange(digits.shape[1]), 1)

    if schema.is_regression:
        labels = _typed(feature(EXACT_LABEL), "float64")[:, 0]
    else:
        labels = (
            _typed(feature("label"), "float32")[:, 0] if layout.float_label else varints("label")
        )
    parts = _typed(values, schema.dtype), labels, varints("client"), varints("row")
    return Table(*(tf.cast(part, dtype) for part, (_, dtype) in zip(parts, row_layout(schema))))


def _typed(raw: tf.Tensor, dtype: str) -> tf.Tensor:
    size = np.dtype(dtype).itemsize
    return tf.bitcast(
        raw if size == 1 else tf.reshape(raw, [-1, raw.shape[1] // size, size]), dtype
    )
