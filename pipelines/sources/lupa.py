"""TFRecords in the layouts of the LUPA-SGD code (Haddadpour et al., 2019)."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.base import Block, rows_per_block
from fedtf.pipelines.sources.files import SourceFile
from fedtf.records import example, storage
from fedtf.records.stream import RecordFile


def read(file: SourceFile, schema: dict[str, Any], _: int) -> Iterator[Block]:
    key, shape, dtype = schema.get("values_key", "data"), schema["shape"], np.dtype(schema["dtype"])
    row_bytes = math.prod(shape) * dtype.itemsize
    rows: list[bytes] = []
    labels: list[float] = []
    first = 0

    def block(first: int) -> Block:
        values = np.frombuffer(b"".join(rows), dtype).reshape(-1, *shape)
        return Block(values, np.array(labels), lambda row: f"{file}, record {first + row:,}")

    for number, payload in enumerate(RecordFile(storage.as_path(file.url))):
        record = example.parse(payload)
        entries = record.features.entry if record else ()
        features = {example.text(entry.key): example.content(entry.value) for entry in entries}
        (kind, values), (label_kind, label) = (features.get(n, (None, ())) for n in (key, "label"))
        sound = kind == "bytes" and list(map(len, values)) == [row_bytes]
        if not sound or label_kind == "bytes" or len(label) != 1:
            raise FedtfError(
                f"{file}, record {number:,}: expected `label` and `{key}` of {row_bytes:,} bytes."
            )
        rows.append(values[0])
        labels.append(label[0])
        if len(rows) == rows_per_block(row_bytes):
            yield block(first)
            rows, labels, first = [], [], number + 1
    if rows:
        yield block(first)
