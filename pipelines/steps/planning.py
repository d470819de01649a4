"""Step 2, on one worker: turns what the scan found into a schema, an outline and routings."""

import pickle
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from humanfriendly import format_size

from fedtf.errors import FedtfError
from fedtf.pipelines import partitioners
from fedtf.pipelines.options import recorded
from fedtf.pipelines.planning.classes import unseen_classes
from fedtf.pipelines.planning.plan import Plan, Recipe, plan
from fedtf.pipelines.steps import exchange, picking, unify
from fedtf.pipelines.steps.outline import Routing, outline_of, output_bytes
from fedtf.pipelines.steps.reading import Digest, Reading
from fedtf.pipelines.steps.scan import Scanned
from fedtf.pipelines.steps.survey import survey
from fedtf.records import storage
from fedtf.records.dataset import offsets
from fedtf.records.schema import Schema
from fedtf.terminal import count_of

_MANY_CATEGORIES = 50


@dataclass(frozen=True, kw_only=True)
class Planning:
    name: str
    reading: Reading
    recipe: Recipe

    def __call__(self, _: int, found: Iterable[Scanned | Digest]) -> Iterator[tuple[int, Any]]:
        self.reading.check_unchanged()
        scanner, by_id = self.reading.scanner, {item.id: item for item in found}
        in_order = [by_id[key] for key in sorted(by_id)]
        blocks = [item for item in in_order if isinstance(item, Scanned)]
        planned = plan(unify.pool_of(blocks, scanner.source, scanner.values), self.recipe)
        schema = unify.schema_of(blocks, scanner.source, scanner.values, planned.pool)
        staged = unify.staged_blocks(blocks, schema)
        spans = [slice(*ends) for ends in pairwise(offsets([len(b.labels) for b in blocks]))]
        notes = [*scanner.source.notes, *_dropped_rows(blocks), *planned.notes]
        notes += _many_categories(schema, scanner.source.vouched)
        notes += unseen_classes(schema.class_names or (), planned.label_counts)

        lent, has_gaps = scanner.source.lent, any(block.gaps for block in blocks)
        if has_gaps or (schema.categories and len(planned.client_sizes) > 1):
            rows = (
                lent[block.split].take(planned.pool.rows[span])
                if lent
                else own.read(scanner.scratch).copy()
                for block, own, span in zip(blocks, staged, spans)
            )
            values = map(partial(unify.Staged.finished, schema=schema), staged, rows)
            learnt = survey(zip(values, (planned.splits[s] for s in spans)), schema, has_gaps)
            if has_gaps:
                schema = replace(schema, fills=tuple(learnt.fills.tolist()))
            notes += learnt.notes

        wholes = planned.positions, planned.pool.labels, planned.pool.rows
        types = list(map(_smallest_type, wholes))
        outline = outline_of(self.name, planned, schema, types)
        _check_room(scanner.scratch, planned, schema)
        recipe = self._recipe([item for item in in_order if isinstance(item, Digest)], notes)
        ending = (recipe, planned.client_names, planned.client_sizes, planned.label_counts)
        for name, content in (("outline", outline), ("ending", ending)):
            storage.replace(scanner.scratch / name, pickle.dumps(content))
        if lent:
            return picking.by_bucket(outline, planned)
        routings = (
            Routing(own, *(whole[span].astype(dtype) for whole, dtype in zip(wholes, types)))
            for own, span in zip(staged, spans)
        )
        return enumerate(exchange.in_batches(routings, outline.entry.itemsize))

    def _recipe(self, digests: list[Digest], notes: list[str]) -> dict[str, Any]:
        """How the dataset was made. It holds no path or time, so that it is the same anywhere."""
        sources: list[dict[str, Any]] = [
            {"name": file.basename, "bytes": file.size, "sha256": []} for file in self.reading.files
        ]
        for digest in digests:
            sources[digest.id[0]]["sha256"].append(digest.sha256)
        given = vars(self.recipe.selection) | vars(self.reading.scanner.values)
        options = {key: option for key, value in given.items() if (option := recorded(value))}
        earlier = self.reading.scanner.source.recipe
        return earlier | {
            "dataset": self.name,
            "sources": sources,
            "partition": partitioners.describe(self.recipe.partitioner),
            "seed": int(self.recipe.seed),
            "options": earlier.get("options", {}) | options,
            "notes": notes,
        }


def _dropped_rows(blocks: list[Scanned]) -> Iterator[str]:
    for split in dict.fromkeys(block.split for block in blocks):
        dropped = sum(b.data_rows - len(b.labels) for b in blocks if b.split == split)
        if dropped:
            yield f"Dropped {count_of(dropped, split + ' row')} with missing values."


def _many_categories(schema: Schema, vouched: frozenset[int]) -> Iterator[str]:
    """They may be dates or measures, which a model would be better given as numbers."""
    for at, (column, names) in enumerate(zip(schema.column_names or (), schema.categories or ())):
        if len(names) > _MANY_CATEGORIES and at not in vouched:
            yield f"{column}: read as {len(names):,} categories, such as {names[0][:40]!r}."


def _check_room(scratch: Path, planned: Plan, schema: Schema) -> None:
    needed = output_bytes(planned, schema)
    if not storage.is_remote(scratch) and needed > (free := shutil.disk_usage(scratch).free):
        raise FedtfError(
            f"Rows of {schema.size:,} values make a dataset of {format_size(needed)}, and the disk "
            f"has {format_size(free)} free."
        )


def _smallest_type(numbers: np.ndarray) -> np.dtype:
    is_float = numbers.dtype.kind == "f"
    return numbers.dtype if is_float else np.min_scalar_type(-1 - int(numbers.max()))
