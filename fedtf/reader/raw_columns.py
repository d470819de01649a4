"""A table's raw columns as stored values, in ops that a saved model can hold."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.ops.tensors import checked
from fedtf.records.missing import MISSING_NUMBER, MISSING_TEXT, PRINTED_NA, WRITTEN_NA

# What varies as a name is typed, or passes through a spreadsheet or pandas.
_FOLDS = (
    ("[\u200b\ufeff]", ""),
    (r"[\s\pZ]+", " "),
    ("^ ", ""),
    ("(.+?)[. ]*$", r"\1"),
    ("\u2019", "'"),
    ("ß", "ss"),
    ("ς", "σ"),
    (r"^(-?)0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?$", r"\1\2\3"),
)
_NUMBER = r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)"
_UNKNOWN = -1.0


class Categories(tf.Module):
    """The codes of a column's names. Another spelling counts where it can mean only one."""

    def __init__(self, column: str, names: Sequence[str], is_na_missing: bool) -> None:
        super().__init__()
        self._column = column
        missing = dict.fromkeys(
            MISSING_TEXT + (WRITTEN_NA if is_na_missing else PRINTED_NA), np.nan
        )
        self._exact = _table(missing | {name: code for code, name in enumerate(names)})
        keys = [key.decode() for key in _folded(tf.constant(names)).numpy()]
        counts = Counter(keys)
        self._loose = _table(
            {k: code if counts[k] == 1 else _UNKNOWN for code, k in enumerate(keys)}
        )

    def codes(self, given: tf.Tensor) -> tf.Tensor:
        """As floats, with NaN for a missing value."""
        text = tf.strings.strip(given if given.dtype == tf.string else tf.strings.as_string(given))
        exact = self._exact.lookup(text)
        # Folding is slow, so only the names that need it are folded.
        places = tf.where(exact == _UNKNOWN)
        others = tf.gather_nd(text, places)
        loose = self._loose.lookup(_folded(others))
        strange = tf.boolean_mask(others, loose == _UNKNOWN)
        codes = tf.tensor_scatter_nd_update(exact, places, loose)
        return _refusing(strange, codes, f"Column {self._column!r} has an unknown category: ")


def numbers(column: str, given: tf.Tensor) -> tf.Tensor:
    """A numeric column, which may have come as text."""
    if given.dtype != tf.string:
        return given
    text = tf.strings.strip(given)
    is_missing = tf.reduce_any(tf.equal(text[:, None], MISSING_NUMBER), 1)
    text = tf.where(text == "True", "1", tf.where(text == "False", "0", text))
    text = tf.where(is_missing, "nan", text)
    strange = tf.boolean_mask(text, ~tf.strings.regex_full_match(text, _NUMBER))
    text = _refusing(strange, text, f"Column {column!r} takes numbers with a decimal point, not ")
    return tf.strings.to_number(text, tf.float64)


def _refusing(strange: tf.Tensor, result: tf.Tensor, cause: str) -> tf.Tensor:
    message = tf.strings.join([cause, tf.strings.reduce_join(strange[:1])])
    return checked(result, tf.size(strange) == 0, message)


def as_column(given: Any) -> tf.Tensor:
    """A tensor, or whatever NumPy takes. Cells of mixed types, as with None, become text."""
    if not any(map(tf.is_tensor, tf.nest.flatten(given)[:1])):
        given = np.ravel(
            np.where(given.mask, np.array(None), given) if np.ma.is_masked(given) else given
        )
        if given.dtype == object:
            given = np.array(list(map(_as_text, given)), object)
    return tf.reshape(given, [-1])


def _as_text(cell: object) -> str | bytes:
    return "" if cell is None else cell if isinstance(cell, bytes) else str(cell)


def _folded(text: tf.Tensor) -> tf.Tensor:
    text = tf.strings.lower(text, "utf-8")
    for pattern, rewrite in _FOLDS:
        text = tf.strings.regex_replace(text, pattern, rewrite)
    return text


def _table(codes: dict[str, float]) -> tf.lookup.StaticHashTable:
    values = tf.constant(list(codes.values()), tf.float64)
    return tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(list(codes), values), _UNKNOWN
    )
