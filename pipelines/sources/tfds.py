"""Any TensorFlow Datasets dataset whose supervised keys have fixed shapes."""

import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from fedtf.errors import FedtfError, unknown
from fedtf.pipelines.columns import Coded, column_of, is_position
from fedtf.pipelines.sources import tfds_records
from fedtf.pipelines.sources.base import Block, Part, Request, Source, row_places, rows_per_block
from fedtf.pipelines.sources.converted import converted
from fedtf.pipelines.sources.download import few_retries
from fedtf.pipelines.sources.splits import splits_of_names
from fedtf.quiet import import_quietly
from fedtf.records import storage
from fedtf.records.manifest import is_ours

_MANY_ROWS = 1000
_NO_LABEL = -1


def tfds(request: Request) -> Source:
    """`--source` is TFDS's data folder, or the folder of one dataset or of one version of it."""
    name, location = request.name.removeprefix("tfds:"), request.location
    if request.test_location:
        raise FedtfError("--test-source does not apply to TFDS's datasets. Use --test for a split.")
    folder = storage.as_path(location) if location else None
    names_feature = request.values.label or {"label", "row"} & set(request.key_columns)
    if folder and is_ours(folder) and not names_feature:
        return converted(request)  # TFDS's view of it lacks names, and a label's last digits.
    if folder and (folder / "dataset_info.json").exists():
        return prepared(request, str(folder))
    if folder and _holds_versions(folder, name):
        folder = folder.absolute().parent
    import tensorflow_datasets

    try:
        with few_retries():
            builder = tensorflow_datasets.builder(name, data_dir=folder and str(folder))
            if not builder.is_prepared():
                import_quietly("tensorflow")
                builder.download_and_prepare()
    except Exception as error:  # Each builder has errors of its own.
        raise FedtfError(
            f"TFDS could not provide {name!r}: {str(error).strip().partition(chr(10))[0]} "
            "Prepare it with `tfds build`, and pass TFDS's folder as --source."
        ) from None
    return prepared(request, str(builder.data_dir))


def _holds_versions(folder: Path, name: str) -> bool:
    own = re.split("[/:]", name)[0]
    infos = folder.glob("**/dataset_info.json")
    return folder.name == own and not (folder / own).exists() and any(infos)


def prepared(request: Request, folder: str) -> Source:
    import tensorflow_datasets

    folder = str(storage.as_path(folder).absolute())
    info = tensorflow_datasets.builder_from_directory(folder).info
    if "train" not in info.splits:
        raise FedtfError(f"{info.name} has no split named train, only {', '.join(info.splits)}.")
    keys = info.supervised_keys
    if not keys or len(keys) != 2 or not all(isinstance(key, str) for key in keys):
        raise FedtfError(f"{info.name} has no supervised keys that name one input and one label.")
    x, y = keys[0], request.values.label or keys[1]
    if y not in info.features:
        raise FedtfError(f"{info.name} has no feature {y!r}: {', '.join(info.features.keys())}.")
    values, label = info.features[x], info.features[y]
    if not isinstance(values.shape, tuple) or None in values.shape or label.shape != ():
        raise FedtfError(
            f"{info.name}: {x} must have one fixed shape and {y} one value, and their shapes are "
            f"{values.shape} and {label.shape}."
        )
    if np.dtype(values.np_dtype).kind not in "biuf":
        raise FedtfError(f"{info.name}: {x} must hold numbers.")
    for file in request.files.list(folder):
        if file.basename == "dataset_info.json":
            request.files.use(file)
    owners = [key for key in request.key_columns if key in info.features]
    for key in request.owner_columns:
        if key not in owners and not is_position(key):
            raise unknown(f"feature of {info.name}:", key, info.features.keys())
    for key in (key for key in owners if info.features[key].shape != ()):
        raise FedtfError(
            f"{info.name}: {key} must have one value for each row, to be partitioned by."
        )
    step = rows_per_block(math.prod(values.shape) * np.dtype(values.np_dtype).itemsize)
    splits = splits_of_names(list(info.splits))
    names = tuple(getattr(label, "names", ()))
    features = {key: info.features[key] for key in (x, y, *owners)}
    owner_names = {
        key: tuple(getattr(features[key], "names", ()) if key in request.owner_columns else ())
        for key in owners
    }

    def part(split: str) -> Part:
        if tfds_records.can_read(info, list(features)):
            files = [str(storage.as_path(folder) / name) for name in info.splits[split].filenames]
            shards = zip(files, info.splits[split].shard_lengths, strict=True)
            reads = [partial(tfds_records.batches, *shard, features, step) for shard in shards]
        else:
            files = [f"{folder}, {split}"]
            is_array_record = info.file_format == tensorflow_datasets.core.FileFormat.ARRAY_RECORD
            batches = _by_data_source if is_array_record else _by_tensorflow
            reads = [partial(batches, folder, split, list(features), step)]
        return Part(
            splits[split], partial(_read, files, reads, x, y, bool(names), owner_names), len(files)
        )

    return Source(
        parts=list(map(part, splits)),
        schema={"class_names": names} if names else {},
        needs_tensorflow=True,
        notes=tuple(f"Left out TFDS's split {s!r}." for s in info.splits if s not in splits),
    )


def _read(
    files: list[str],
    reads: list[Any],
    x: str,
    y: str,
    has_classes: bool,
    owner_names: dict[str, tuple[str, ...]],
    piece: int,
) -> Iterator[Block]:
    first = 0
    for batch in reads[piece]():
        keys = {
            key: Coded(names, batch[key]) if names else column_of(batch[key])
            for key, names in owner_names.items()
        }
        labels = batch[y]
        if has_classes and (labels == _NO_LABEL).any():
            labels = np.where(labels == _NO_LABEL, np.nan, labels)
        yield Block(batch[x], column_of(labels), row_places(files[piece], first), keys)
        first += len(batch[x])


def _by_data_source(folder: str, split: str, keys: list[str], step: int) -> Any:
    import tensorflow_datasets

    source = tensorflow_datasets.builder_from_directory(folder).as_data_source(split)
    for places in batched(range(len(source)), step, strict=False):
        rows = source.__getitems__(list(places))
        yield {key: np.array([row[key] for row in rows]) for key in keys}


def _by_tensorflow(folder: str, split: str, keys: list[str], step: int) -> Any:
    import tensorflow_datasets

    import_quietly("tensorflow")
    builder = tensorflow_datasets.builder_from_directory(folder)
    # One file after another, so that a row's number is its place in the split.
    config = tensorflow_datasets.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    if step > _MANY_ROWS:  # Handing a short row to a thread takes longer than decoding it.
        config.num_parallel_calls_for_decode = None
    rows = builder.as_dataset(split=split, read_config=config, shuffle_files=False)
    return rows.map(lambda row: {key: row[key] for key in keys}).batch(step).as_numpy_iterator()
