"""The parser for new rows at serving time. Saved with a model, it needs no fedtf."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError
from fedtf.ops.tensors import as_tensor, checked
from fedtf.reader.parsing import Parsing, Scaling


class Preprocessor(tf.Module):
    """Call it on a batch of raw pixels or values, or on a dict of a table's raw columns."""

    def __init__(self, parsing: Parsing, scaling: Scaling | None) -> None:
        super().__init__(name="preprocessor")
        schema = parsing.schema
        # Kept in closures, where a saved model does not look for things to save.
        self._parsing = lambda: parsing
        self._schema = lambda: schema
        # As constants, TensorFlow would turn the division into a product, which rounds differently.
        self._scaling = [tf.Variable(part, trainable=False) for part in (scaling or ())[:2]]
        self._codes = {
            str(at): tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(list(names), np.arange(len(names))), -1
            )
            for at, names in enumerate(schema.categories or ())
            if names
        }
        self._work_type = parsing.work_type
        # A saved function takes only the types that it was traced with.
        for dtype in dict.fromkeys((schema.dtype, "float32", "float64", "int32", "int64")):
            self.__call__.get_concrete_function(tf.TensorSpec([None, *schema.shape], dtype))
            if schema.column_names and len(schema.column_names) <= 200:
                self.__call__.get_concrete_function(
                    {
                        name: tf.TensorSpec([None], tf.string if str(at) in self._codes else dtype)
                        for at, name in enumerate(schema.column_names)
                    }
                )

    @tf.function(autograph=False, reduce_retracing=True)
    def __call__(self, rows: Any) -> tf.Tensor:
        schema = self._schema()
        if isinstance(rows, Mapping):
            values = tf.stack([self._column(rows, at) for at in range(schema.size)], 1)
        else:
            rows = as_tensor(rows)
            sizes = [size for size in rows.shape[1:] if size != 1]
            if not tf.TensorShape(sizes).is_compatible_with([n for n in schema.shape if n != 1]):
                raise FedtfError(f"Expected a batch of {schema.shape}, not the shape {rows.shape}.")
            values = self._numbers(tf.reshape(rows, [-1, schema.size]))
        if schema.fills:
            values = tf.where(
                tf.math.is_nan(values), tf.constant(schema.fills, values.dtype), values
            )
        finite = tf.reduce_all(tf.math.is_finite(values))
        values = checked(values, finite, "A value is missing or infinite.")
        scaling = Scaling(self._scaling[0], self._scaling[1], None) if self._scaling else None
        return self._parsing().x(values, None, scaling)

    def _numbers(self, given: tf.Tensor) -> tf.Tensor:
        stored = tf.as_dtype(self._schema().dtype)
        return tf.cast(tf.cast(given, stored) if stored.is_floating else given, self._work_type)

    def _column(self, rows: Mapping[str, Any], at: int) -> tf.Tensor:
        names = self._schema().column_names
        if names is None or names[at] not in rows:
            raise FedtfError(f"The column {names[at]!r} is missing." if names else "Pass an array.")
        given = tf.reshape(as_tensor(rows[names[at]]), [-1])
        if str(at) not in self._codes:
            return self._numbers(given)
        text = tf.strings.strip(given if given.dtype == tf.string else tf.strings.as_string(given))
        table = self._codes[str(at)]
        codes = table.lookup(text)
        codes = tf.where(codes < 0, table.lookup(tf.strings.lower(text, "utf-8")), codes)
        is_missing = (text == "") | (text == "?")
        strange = tf.boolean_mask(text, (codes < 0) & ~is_missing)
        message = f"Column {names[at]!r} has an unknown category: " + tf.strings.reduce_join(
            strange[:1]
        )
        codes = checked(codes, tf.size(strange) == 0, message)
        return tf.where(
            is_missing, tf.constant(np.nan, self._work_type), tf.cast(codes, self._work_type)
        )
