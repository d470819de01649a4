"""A dataset that fedtf has written, such as embedded images, to select from or partition anew."""

from collections.abc import Iterator
from functools import partial

from fedtf.errors import FedtfError
from fedtf.pipelines.columns import Coded, Column
from fedtf.pipelines.sources.base import Block, Part, Request, Source, row_places
from fedtf.records.dataset import StoredDataset, StoredSplit
from fedtf.records.manifest import MANIFEST

_CLIENT = "client"


def converted(request: Request) -> Source:
    if request.location is None or request.test_location:
        raise FedtfError("Give a dataset's folder as --source, and no --test-source.")
    stored = StoredDataset(request.location)
    # It holds the checksums of all the other files.
    request.files.use_all(request.files.list(str(stored.folder / MANIFEST)))
    known = {name: value for name, value in vars(stored.schema).items() if value is not None}
    by_client = _CLIENT in request.key_columns and _CLIENT not in known.get("column_names", ())
    is_normalized = bool(stored.manifest.recipe.get("embedding", {}).get("normalize"))
    return Source(
        parts=[
            Part(name, partial(_read, split, by_client), len(split.info.files))
            for name, split in stored.splits.items()
        ],
        schema=known,
        task="regression" if stored.schema.is_regression else None,
        recipe=stored.manifest.lasting_recipe,
        notes=("Its features were embedded with the old clients' statistics.",) * is_normalized,
    )


def _read(split: StoredSplit, by_client: bool, piece: int) -> Iterator[Block]:
    rows, manifest = split.read(piece), split.dataset.manifest
    clients: Column = rows.clients
    if by_client and manifest.client_names:
        clients = Coded(tuple(manifest.client_names), rows.clients - manifest.first_client)
    yield Block(
        rows.values.reshape(-1, *manifest.schema.shape),
        rows.labels,
        row_places(split.dataset.folder / split.info.files[piece].name, 0),
        {_CLIENT: clients} if by_client else {},
        source_rows=rows.source_rows,
    )
