"""One `tf.train.Example` of fixed length for every row, so that a file is a matrix.

The integers are varints padded to a fixed width, which is valid protobuf.
"""

from functools import cache

import numpy as np

from fedtf.records import framing
from fedtf.records.schema import Rows, Schema

# A float feature has 32 bits, so regression labels are also kept whole, as raw bytes.
EXACT_LABEL = "label_float64"

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


class Layout:
    """Where each feature's bytes lie in a framed record."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.float_label = schema.is_regression or schema.float_classes
        features = {
            schema.values_key: (_BYTES_LIST, schema.row_bytes),
            "label": (_FLOAT_LIST, 4) if self.float_label else (_INT64_LIST, 3),
            **({EXACT_LABEL: (_BYTES_LIST, 8)} if schema.is_regression else {}),
            "client": (_INT64_LIST, 3),
            "row": (_INT64_LIST, 5),
        }
        entries = [
            _field(1, _field(1, name.encode()) + _field(2, _field(kind, _field(1, bytes(width)))))
            for name, (kind, width) in features.items()
        ]
        payload = _field(1, b"".join(entries))
        record = framing.header(len(payload)) + payload + bytes(framing.FOOTER_BYTES)
        self.template = np.frombuffer(record, np.uint8)
        self.record_bytes = len(record)

        self.spans: dict[str, slice] = {}
        end = self.record_bytes - framing.FOOTER_BYTES - sum(map(len, entries))
        for entry, (name, (_, width)) in zip(entries, features.items()):
            end += len(entry)
            self.spans[name] = slice(end - width, end)
        self.values = self.spans[schema.values_key]
        self.tail = slice(self.values.stop, self.record_bytes)  # It has the other features.

    def encode(self, rows: Rows) -> np.ndarray:
        """The framed records, as a uint8 matrix."""
        records = np.empty((len(rows.labels), self.record_bytes), np.uint8)
        for constant in (slice(self.values.start), self.tail):
            records[:, constant] = self.template[constant]
        self._typed(records, self.schema.values_key, self.schema.dtype)[:] = rows.values
        if self.float_label:
            with np.errstate(over="ignore"):
                self._typed(records, "label", "float32")[:, 0] = rows.labels
        else:
            _put_varints(records[:, self.spans["label"]], rows.labels)
        if self.schema.is_regression:
            self._typed(records, EXACT_LABEL, "float64")[:, 0] = rows.labels
        _put_varints(records[:, self.spans["client"]], rows.clients)
        _put_varints(records[:, self.spans["row"]], rows.source_rows)
        records[:, -framing.FOOTER_BYTES :] = framing.footers(records)
        return records

    def decode(self, content: bytes) -> Rows:
        """The rows of whole framed records. The values are a view of `content`."""
        records = np.frombuffer(content, np.uint8).reshape(-1, self.record_bytes)
        if self.schema.is_regression:
            labels = self._typed(records, EXACT_LABEL, "float64")[:, 0].copy()
        elif self.float_label:
            labels = self._typed(records, "label", "float32")[:, 0].astype(np.int64)
        else:
            labels = _varints(records[:, self.spans["label"]])
        return Rows(
            self._typed(records, self.schema.values_key, self.schema.dtype),
            labels,
            _varints(records[:, self.spans["client"]]),
            _varints(records[:, self.spans["row"]]),
        )

    def _typed(self, records: np.ndarray, name: str, dtype: str) -> np.ndarray:
        return records[:, self.spans[name]].view(np.dtype(dtype).newbyteorder("<"))


@cache
def layout_of(schema: Schema) -> Layout:
    return Layout(schema)


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field."""
    length = np.empty((1, max(1, -(-len(content).bit_length() // 7))), np.uint8)
    _put_varints(length, np.array([len(content)]))
    return bytes([number << 3 | 2]) + length.tobytes() + content


def _put_varints(columns: np.ndarray, numbers: np.ndarray) -> None:
    last = columns.shape[1] - 1
    numbers = numbers.astype(np.int64)
    for place in range(last):
        columns[:, place] = (numbers >> 7 * place).astype(np.uint8) | 0x80
    columns[:, last] = numbers >> 7 * last


def _varints(columns: np.ndarray) -> np.ndarray:
    return (columns & 0x7F) @ (128 ** np.arange(columns.shape[1]))
