"""The parser for new rows at serving time. Saved with a model, it needs no fedtf."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError
from fedtf.frames import column_names
from fedtf.ops.calls import without_debugging
from fedtf.ops.tensors import as_tensor, checked
from fedtf.reader.parsing import Parsing, Scaling
from fedtf.reader.raw_columns import Categories, as_column, numbers

_MOST_COLUMNS_TRACED = 200


class Preprocessor(tf.Module):
    """Call it on a batch of raw pixels or values, or on a table's raw columns by name."""

    def __init__(self, parsing: Parsing, scaling: Scaling | None, is_na_missing: bool) -> None:
        super().__init__(name="preprocessor")
        schema = parsing.schema
        # Kept in closures, where a saved model does not look for things to save.
        self._parsing = lambda: parsing
        self._schema = lambda: schema
        # As constants, TensorFlow would turn the division into a product, which rounds differently.
        self._scaling = [tf.Variable(part, trainable=False) for part in (scaling or ())[:2]]
        columns = enumerate(zip(schema.column_names or (), schema.categories or ()))
        self._categories = {
            str(at): Categories(name, names, is_na_missing)
            for at, (name, names) in columns
            if names
        }
        self._work_type = parsing.work_type
        # A saved model finds this one, and a call in Python the class's.
        self.__dict__["__call__"] = tf.function(self._x, autograph=False)
        self._traced = functools.cache(self._trace)
        # A saved function takes only the types that it was traced with.
        for dtype in map(tf.as_dtype, (schema.dtype, "float32", "float64", "int32", "int64")):
            self._traced(dtype)
            if schema.column_names and schema.size <= _MOST_COLUMNS_TRACED:
                kinds = schema.categories or [()] * schema.size
                self._traced(tuple(tf.string if names else dtype for names in kinds))

    def __call__(self, rows: Any) -> tf.Tensor:
        schema, rows = self._schema(), _by_column(rows)
        is_frame = hasattr(rows, "columns") and schema.column_names
        if isinstance(rows, Mapping) or is_frame:
            if not schema.column_names:
                raise FedtfError("These rows have no named columns. Pass an array.")
            by_name = {str(name): name for name in (column_names(rows) if is_frame else rows)}
            for absent in (name for name in schema.column_names if name not in by_name):
                raise FedtfError(f"The column {absent!r} is missing.")
            columns = {name: as_column(rows[by_name[name]]) for name in schema.column_names}
            return self._traced(tuple(column.dtype for column in columns.values()))(columns)
        rows = _in_shape(as_tensor(rows), schema.shape)
        return self._traced(rows.dtype)(rows)

    @without_debugging()
    def _trace(self, types: tf.DType | tuple[tf.DType, ...]) -> Any:
        """For any number of rows of an array, or of columns."""
        schema, function = self._schema(), self.__dict__["__call__"]
        if isinstance(types, tf.DType):
            return function.get_concrete_function(tf.TensorSpec([None, *schema.shape], types))
        specs = (tf.TensorSpec([None], dtype) for dtype in types)
        return function.get_concrete_function(dict(zip(schema.column_names or (), specs)))

    def _x(self, rows: Any) -> tf.Tensor:
        schema = self._schema()
        if isinstance(rows, Mapping):
            names = enumerate(schema.column_names or ())
            values = tf.stack([self._column(at, name, rows[name]) for at, name in names], 1)
        else:
            values = self._with_known_codes(self._as_stored(tf.reshape(rows, [-1, schema.size])))
        if schema.fills:
            fills = self._as_stored(tf.constant(schema.fills, tf.float64))
            values = tf.where(tf.math.is_nan(values), fills, values)
        finite = tf.reduce_all(tf.math.is_finite(values))
        values = checked(values, finite, "A value is missing or infinite.")
        scaling = Scaling(self._scaling[0], self._scaling[1], None) if self._scaling else None
        return self._parsing().x(values, None, scaling)

    def _as_stored(self, given: tf.Tensor) -> tf.Tensor:
        stored = tf.as_dtype(self._schema().dtype)
        return tf.cast(tf.cast(given, stored) if stored.is_floating else given, self._work_type)

    def _column(self, at: int, name: str, given: tf.Tensor) -> tf.Tensor:
        if str(at) in self._categories:
            return tf.cast(self._categories[str(at)].codes(given), self._work_type)
        return self._as_stored(numbers(name, given))

    def _with_known_codes(self, values: tf.Tensor) -> tf.Tensor:
        """An array holds a category's code. Its name, if that is a number, would pass for one."""
        if not self._categories:
            return values
        counts = np.array(list(map(len, self._schema().categories or ())))
        is_strange = (values < 0) | (values >= counts) | (tf.abs(values - tf.round(values)) > 0)
        message = "A categorical column has no such code. Pass the columns by name, as a dict."
        return checked(values, ~tf.reduce_any(is_strange & (counts > 0)), message)


def _by_column(rows: Any) -> Any:
    """Records, as JSON has them, become columns. A key that one leaves out is a missing value."""
    if isinstance(rows, list | tuple) and rows and all(isinstance(row, Mapping) for row in rows):
        return {name: [row.get(name) for row in rows] for name in set().union(*rows)}
    return rows


def _in_shape(rows: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """Axes of one may be added or left out."""
    sizes = [size for size in shape if size != 1]
    if not rows.shape[1:].is_fully_defined():
        # Without this check, a graph would cut an image that is too large into several.
        form = next(filter(rows.shape[1:].is_compatible_with, (shape, sizes, [*sizes, 1])), None)
        rows = rows if form is None else tf.ensure_shape(rows, [None, *form])
    if [size for size in rows.shape[1:] if size != 1] != sizes:
        raise FedtfError(f"Expected a batch of {shape}, not the shape {rows.shape}.")
    return tf.reshape(rows, [-1, *shape])
