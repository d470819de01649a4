"""The types and the checks that are particular to data frames."""

from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.frames import column_names

_TELLING_ROWS = 50  # With fewer, a column may equal the label by chance.


def shared_type(given: Any) -> np.dtype | None:
    """For booleans beside numbers, which pandas would turn into Python's objects."""
    types = list(given.dtypes) if column_names(given) and hasattr(given, "dtypes") else []
    kinds = {dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in types}
    return np.result_type(*types, np.int64) if {"b"} < kinds <= set("biuf") else None


def check_label_is_apart(x: Any, y: Any, values: np.ndarray, labels: np.ndarray) -> None:
    """`values` and `labels` are `x` and `y` as arrays."""
    if not (names := column_names(x)) or labels.dtype.kind not in "biuf":
        return
    own = column_names(y) or [getattr(y, "name", None)]
    is_telling = len(labels) >= _TELLING_ROWS and (labels != labels[0]).any()
    top = labels[:_TELLING_ROWS, None]
    for at in np.flatnonzero(((values[:_TELLING_ROWS] == top) | np.isnan(top)).all(0)):
        is_equal = np.array_equal(values[:, at], labels, equal_nan=True)
        if is_equal and (is_telling or names[at] in own):
            raise FedtfError(f"The label {names[at]!r} is also a column of x. Drop it from x.")


def check_exact(frame: Any, values: np.ndarray) -> None:
    """A data frame's columns become one type, in which its identifiers could merge."""
    names = column_names(frame)
    reach = np.maximum(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))
    for at in np.flatnonzero(np.float64(reach) >= 2**53):
        column, large = names[at], np.abs(values[:, at]) >= 2**53
        given = np.asarray(frame[column])[large]
        if given.tolist() != values[large, at].tolist():
            raise FedtfError(
                f"Column {column!r} has whole numbers too large to store exactly beside floats. "
                "Drop it, number its values from 0, or round it with astype(float)."
            )
