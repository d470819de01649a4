"""What the steps after planning share. It is small, and passes through the scratch folder."""

import pickle
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedtf.pipelines.planning.plan import Plan
from fedtf.pipelines.steps import unify
from fedtf.records import writer
from fedtf.records.dataset import offsets
from fedtf.records.layout import layout_of
from fedtf.records.schema import Schema

# Rows are exchanged by bucket: a run of files that one worker writes, and holds at once.
LARGEST_BUCKET = 32 * 2**20


class Bucket(NamedTuple):
    split: str
    start: int  # its first position
    files: list[tuple[str, int]]  # names and rows


class Routing(NamedTuple):
    """Where the rows of one block go. Each array has the smallest type that holds it."""

    block: unify.Staged
    positions: np.ndarray  # -1 for an unused row
    labels: np.ndarray
    source_rows: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Outline:
    schema: Schema
    # A row on its way through the exchange: the arrays of `Routing`, and its values.
    entry: np.dtype
    buckets: list[Bucket]
    # The first position of each bucket, and of each client in each split.
    bucket_starts: np.ndarray
    client_starts: dict[str, np.ndarray]


@lru_cache(maxsize=2)
def outline_in(scratch: Path) -> Outline:
    outline: Outline = pickle.loads((scratch / "outline").read_bytes())
    return outline


def output_bytes(planned: Plan, schema: Schema) -> int:
    rows = sum(int(sizes.sum()) for sizes in planned.client_sizes.values())
    return rows * layout_of(schema).record_bytes


def outline_of(name: str, planned: Plan, schema: Schema, types: list[np.dtype]) -> Outline:
    bucket_bytes = min(max(output_bytes(planned, schema) // 16, 2**22), LARGEST_BUCKET)
    most_rows = bucket_bytes // layout_of(schema).record_bytes
    buckets: list[Bucket] = []
    position, client_starts = 0, {}
    for split, client_sizes in planned.client_sizes.items():
        client_starts[split] = position + offsets(client_sizes)
        sizes = writer.file_sizes(client_sizes, schema).tolist()
        for index, rows in enumerate(sizes):
            if index == 0 or position + rows - buckets[-1].start > most_rows:
                buckets.append(Bucket(split, position, []))
            buckets[-1].files.append((writer.file_name(name, split, index, len(sizes)), rows))
            position += rows
    fields = [*zip(Routing._fields[1:], types), ("values", schema.dtype, (schema.size,))]
    return Outline(
        schema=schema,
        entry=np.dtype(fields),
        buckets=buckets,
        bucket_starts=np.array([bucket.start for bucket in buckets]),
        client_starts=client_starts,
    )
