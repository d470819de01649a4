"""The parser as TensorFlow ops on whole batches, fused by XLA where batches are large."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedtf.ops.folds import all_of
from fedtf.ops.fused import compiled
from fedtf.ops.tensors import checked
from fedtf.quantize.fixed_point import QUICK_LIMIT
from fedtf.reader.augment import Augment, moved
from fedtf.reader.cache import Table
from fedtf.reader.parser import Parser
from fedtf.reader.recycling import Buffers
from fedtf.records.schema import Schema

# Below this many values a batch gains nothing from XLA, and compiling takes 50 ms.
_FUSED_VALUES = 2**14
_FEW_CHANNELS = 4


class Scaling(NamedTuple):
    """x becomes (x − shift) / divisor. One row, or one for each of the sorted `clients`."""

    shift: tf.Tensor
    divisor: tf.Tensor
    clients: tf.Tensor | None


class Picked(NamedTuple):
    """Values that the kernel gathers itself, so that they are never copied in their stored type."""

    table: tf.Tensor
    picks: tf.Tensor


@dataclass(frozen=True)
class Parsing:
    parser: Parser
    schema: Schema
    # Whether the quantizer may refuse a value. Pixels can be cleared in advance.
    may_overflow: bool = True

    @property
    def work_type(self) -> tf.DType:
        """Float64, except where float32 is as good: for bytes that end as float32 or less."""
        is_bytes = self.schema.dtype == "uint8"
        light = is_bytes and not self.parser.quantize and self.parser.dtype != tf.float64
        return tf.float32 if light else tf.float64

    @property
    def expands(self) -> bool:
        return self.parser.expand_categories and any(self.schema.categories or ())

    @property
    def x_shape(self) -> tuple[int, ...]:
        if self.expands:
            return (len(self._expansion[0]),)
        return (self.schema.size,) if self.parser.flatten else self.schema.shape

    @property
    def x_type(self) -> tf.DType:
        return tf.int64 if self.parser.quantize else self.parser.dtype

    @property
    def x_bytes(self) -> int:
        return math.prod(self.x_shape) * self.x_type.size

    def is_worth_fusing(self, rows: int) -> bool:
        return rows * math.prod(self.x_shape) >= _FUSED_VALUES

    def __call__(
        self,
        rows: Table,
        scaling: Scaling | None,
        seed: tf.Tensor | None = None,
        fused_rows: Any = None,
        mask: tf.Tensor | None = None,
        buffers: Buffers | None = None,
    ) -> tuple[Any, ...]:
        """`(x, y)`, and the ids if they are wanted. Where `mask` is false all is zero.

        With `fused_rows` XLA does the work, on a batch padded to that many rows.
        """
        x = self.x(rows.values, rows.clients, scaling, seed, fused_rows, mask, buffers)
        rest = [self._y(rows.labels)]
        if self.parser.ids:
            rest.append({"client": tf.cast(rows.clients, tf.int64), "row": rows.source_rows})
        if mask is not None:
            rest = tf.nest.map_structure(lambda part: _masked(part, mask), rest)
        return (x, *rest)

    def x(
        self,
        values: tf.Tensor | Picked,
        clients: tf.Tensor | None,
        scaling: Scaling | None,
        seed: tf.Tensor | None = None,
        fused_rows: Any = None,
        mask: tf.Tensor | None = None,
        buffers: Buffers | None = None,
    ) -> tf.Tensor:
        shared = {"table": values.table} if isinstance(values, Picked) else {}
        by_row = {"values": values.picks if isinstance(values, Picked) else values}
        count = by_row["values"].shape[0] or tf.shape(by_row["values"])[0]
        if scaling is not None:
            (shared if scaling.clients is None else by_row).update(self._tiled(scaling, clients))
        if mask is not None:
            by_row["mask"] = mask
        if buffers:
            fused_rows = buffers.turn(fused_rows)
        spare = 0 if fused_rows is None else fused_rows - count
        is_padded = tf.is_tensor(spare) or spare > 0
        if is_padded:
            by_row.setdefault("mask", tf.ones([count], tf.bool))
            for name, part in by_row.items():
                by_row[name] = tf.pad(part, [[0, spare]] + [[0, 0]] * (part.shape.rank - 1))
        run = compiled if fused_rows is not None else _uncompiled
        if seed is not None and self.parser.augment:
            # Three kernels, since XLA does not vectorise one that gathers pixels.
            rows, shape = count if fused_rows is None else fused_rows, self.schema.shape
            draws = tf.random.stateless_uniform([rows, 4], seed, alg="philox")
            places = run(Augment.places, (self.parser.augment, shape), [draws])
            if "table" in shared:
                by_row["values"] = tf.gather(shared.pop("table"), by_row["values"])
            pixels = run(moved, (math.prod(shape[2:]),), [by_row["values"], places])
            by_row["values"] = tf.reshape(pixels, [rows, self.schema.size])
        inputs = by_row | shared
        x, fits = (buffers.filled if buffers else run)(
            Parsing._kernel, (self, tuple(inputs), run is compiled), list(inputs.values())
        )
        x = tf.reshape(x[:count] if is_padded else x, [count, *self.x_shape])
        if self.parser.quantize and self.may_overflow:
            return checked(x, fits, self.parser.quantize.refusal())
        return x

    def _tiled(self, scaling: Scaling, clients: tf.Tensor | None) -> dict[str, tf.Tensor]:
        """Repeated along a row or a line of it, since a short last axis defeats vectorisation."""
        parts, schema = {"shift": scaling.shift, "divisor": scaling.divisor}, self.schema
        repeats = schema.size // schema.channels
        if scaling.clients is not None:
            places = tf.searchsorted(scaling.clients, clients)
            parts = {name: tf.gather(part, places) for name, part in parts.items()}
            is_left = schema.channels <= _FEW_CHANNELS or schema.channels == schema.size
            repeats = 1 if is_left else schema.shape[-2]
        return {name: tf.tile(part, [1, repeats]) for name, part in parts.items()}

    def _kernel(
        self, names: tuple[str, ...], is_fused: bool, *tensors: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        given, parser, size = dict(zip(names, tensors)), self.parser, self.schema.size
        raw = tf.gather(given["table"], given["values"]) if "table" in given else given["values"]
        x = raw = tf.ensure_shape(raw, [None, size])
        if "shift" in given:
            shift, divisor = (_spread(given[name], size) for name in ("shift", "divisor"))
            period = shift.shape[-1]
            lines = tf.reshape(tf.cast(x, self.work_type), [-1, size // period, period])
            # XLA would multiply by a shared divisor's reciprocal, which rounds differently.
            # Quantizing bytes hides that, since they do not fall on ties.
            is_hidden = (
                self.schema.dtype == "uint8" and parser.quantize and parser.quantize.bits > 3
            )
            divisor += 0 * lines if is_fused and not is_hidden else 0
            x = tf.reshape((lines - shift) / divisor, [-1, size])
        if self.expands:
            columns, codes = self._expansion
            is_code = tf.cast(tf.gather(raw, columns, axis=1), tf.int32) == codes
            x = tf.where(codes < 0, tf.gather(x, columns, axis=1), tf.cast(is_code, x.dtype))
        if "mask" in given:
            x = _masked(x, given["mask"])
        if not parser.quantize:
            return tf.cast(x, parser.dtype), tf.constant(True)
        limit = parser.quantize.largest if self.may_overflow else QUICK_LIMIT
        x, fits = parser.quantize.rounded(limit, x)
        if not self.may_overflow:
            return x, tf.constant(True)
        return x, all_of(fits) if is_fused else tf.reduce_all(fits)

    @property
    def _expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """For each expanded column, the stored one and the code it tests for, or -1."""
        codes = [np.arange(len(names)) if names else [-1] for names in self.schema.categories or ()]
        columns = np.repeat(np.arange(len(codes)), list(map(len, codes)))
        return columns.astype(np.int32), np.concatenate(codes).astype(np.int32)

    def _y(self, labels: tf.Tensor) -> tf.Tensor:
        parser = self.parser
        if self.schema.is_regression:
            return tf.cast(labels, tf.float64 if parser.dtype == tf.float64 else tf.float32)
        if not parser.one_hot:
            return labels
        one = tf.constant(*((parser.label_one, tf.int64) if parser.quantize else (1, parser.dtype)))
        return tf.one_hot(labels, self.schema.num_classes, one, tf.zeros_like(one))


def _uncompiled(kernel: Any, constants: tuple[Any, ...], tensors: Sequence[tf.Tensor]) -> Any:
    return kernel(*constants, *tensors)


def _spread(statistic: tf.Tensor, size: int) -> tf.Tensor:
    """`[rows, 1, period]`. A few channels are chosen along the whole row, which is vectorised."""
    statistic, channels = statistic[:, None], statistic.shape[1]
    if channels > _FEW_CHANNELS:
        return statistic
    spread, *others = tf.split(statistic, channels, -1)
    for channel, other in enumerate(others, 1):
        spread = tf.where(np.arange(size) % channels == channel, other, spread)
    return spread


def _masked(rows: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.where(mask[:, None] if rows.shape.rank > 1 else mask, rows, tf.zeros([], rows.dtype))
