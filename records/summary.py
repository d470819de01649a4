"""A few lines on a dataset that has just been written."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from humanfriendly import format_size

from fedtf.records.dataset import StoredDataset, StoredSplit
from fedtf.records.schema import Schema
from fedtf.terminal import count_of, printable


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as a summary, and serves as the dataset's path."""

    path: Path
    lines: tuple[str, ...]

    @staticmethod
    def of(folder: Path, path: Path) -> Summary:
        """Describes the dataset in `folder`, which will be published at `path`."""
        stored = StoredDataset(folder)
        manifest = stored.manifest
        rows = sum(split.rows for split in manifest.splits.values())
        size = format_size(rows * stored.layout.record_bytes)
        clients = count_of(manifest.num_clients, "client")
        if len(names := manifest.client_names or []) == 1:
            clients += f" named {names[0]}"
        lines = [
            f"Wrote {path}: {clients}, {size}",
            f"  {'rows':<11} {describe_rows(stored.schema)}",
            *(f"  {name:<11} {describe_split(split)}" for name, split in stored.splits.items()),
            *(f"  {note}" for note in manifest.recipe.get("notes", ())),
        ]
        return Summary(path, tuple(lines))

    def __repr__(self) -> str:
        return "\n".join(map(printable, self.lines))

    def __fspath__(self) -> str:
        return str(self.path)


def describe_rows(schema: Schema) -> str:
    task = (
        "regression" if schema.is_regression else count_of(schema.num_classes, "class", "classes")
    )
    text = sum(map(bool, schema.categories or ()))
    values = f"{'×'.join(map(str, schema.shape))} {schema.dtype}"
    values += " (time × channels)" * schema.is_series
    return f"{values}{f' ({text:,} categorical)' * bool(text)}, {task}"


def describe_split(split: StoredSplit) -> str:
    sizes = split.client_sizes
    low, high = int(sizes.min()), int(sizes.max())
    each = f"{low:,}" if low == high else f"{low:,} to {high:,} (median {np.median(sizes):,.0f})"
    files = count_of(len(split.info.files), "file")
    return f"{count_of(split.info.rows, 'row')} in {files}; {each} a client"
