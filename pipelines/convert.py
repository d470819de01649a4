"""`fedtf.convert`: from a source to a dataset."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from fedtf.errors import FedtfError, unknown
from fedtf.pipelines import partitioners, sources
from fedtf.pipelines.job.graph import Job
from fedtf.pipelines.job.runners import Runner
from fedtf.pipelines.options import Names, Selection, UserArray, Values, flag, name_list
from fedtf.pipelines.planning.plan import Recipe
from fedtf.pipelines.planning.pool import FILE_KEY
from fedtf.pipelines.sources.arrays import from_python
from fedtf.pipelines.sources.base import Request, Source
from fedtf.pipelines.sources.files import Files
from fedtf.pipelines.sources.lists import user_array
from fedtf.pipelines.steps.planning import Planning
from fedtf.pipelines.steps.reading import Reading
from fedtf.pipelines.steps.scan import Scanner
from fedtf.records import storage
from fedtf.records.dataset import StoredDataset
from fedtf.records.manifest import is_ours
from fedtf.records.publish import Build, building
from fedtf.records.summary import Summary


def convert(
    dataset: str | Mapping[str, Any],
    out: storage.Location,
    *,
    source: storage.Location | None = None,
    test_source: storage.Location | None = None,
    overwrite: bool = False,
    clients: int | None = None,
    partition: str | Callable[..., Any] | Any = "iid",
    seed: int = 0,
    classes: Names | None = None,
    overlap: str | None = None,
    test: float | None = None,
    validation: float | None = None,
    group: str | int | None = None,
    limit: int | None = None,
    test_limit: int | None = None,
    balanced: bool = False,
    rows: UserArray | None = None,
    validation_rows: UserArray | None = None,
    test_rows: UserArray | None = None,
    label: str | int | None = None,
    task: str | None = None,
    dtype: str | None = None,
    drop: Names | None = None,
    categorical: Names | None = None,
    missing: str | None = None,
    decimal: str | None = None,
    letter_case: str | None = None,
    na: str | None = None,
    beam_options: str | Sequence[str] = (),
) -> Summary:
    """Converts a source into per-client TFRecords at `out`, with a Beam job.

    `dataset` is a name such as "mnist", "csv" or "tfds:emnist", or arrays:
    `{"train": (x, y), "test": (x, y)}`. `partition` is a text such as "dirichlet:alpha=0.5", or a
    function `(labels, clients, rng)` that returns each training row's client. The other options
    are those of `fedtf convert`; see docs/converting.md.

    Returns a summary to print, which `fedtf.load` also takes as the dataset's path.
    """
    name, kind = _kind(dataset)
    if isinstance(dataset, str) and dataset.lower() in sources.CIFAR10_PAIRS:
        if classes is not None:
            raise FedtfError(f"{dataset} already names its classes. Use cifar10 with --classes.")
        classes = sources.CIFAR10_PAIRS[dataset.lower()]
    saved = {"rows": rows, "validation_rows": validation_rows, "test_rows": test_rows}
    recipe = Recipe(
        partitioner=partitioners.parse(partition),
        clients=clients,
        seed=seed,
        selection=Selection(
            classes=name_list(classes),
            overlap=overlap,
            test=test,
            validation=validation,
            group=_text(group),
            limit=limit,
            test_limit=test_limit,
            balanced=balanced,
            **{key: user_array(v, flag(key)) for key, v in saved.items() if v is not None},
        ),
    )
    values = Values(
        label=_text(label),
        task=task,
        dtype=getattr(dtype, "__name__", _text(dtype)),
        drop=name_list(drop),
        categorical=name_list(categorical),
        missing=missing,
        decimal=decimal,
        letter_case=letter_case,
        na=na,
    )
    for option, value in vars(values).items():
        if value and option not in (*kind.takes, "dtype", "missing", "na"):
            raise FedtfError(f"{flag(option)} does not apply to {name}.")
    if not isinstance(dataset, str) and (source or test_source):
        raise FedtfError("Give arrays or a source, not both.")

    runner, path = Runner(beam_options), storage.as_path(out)
    runner.check_output(path)
    if source and is_ours(storage.as_path(source)):
        StoredDataset(source).check_is_not(path)
    dry_build = nullcontext(Build(path, path / "_scratch"))
    with dry_build if runner.is_dry_run else building(path, overwrite) as build:
        files = Files(
            build.scratch, runner.is_local or not storage.is_remote(path), runner.in_process
        )
        opened = kind.open(
            Request(
                name=name,
                location=_text(source),
                test_location=_text(test_source),
                values=values,
                owner_columns=recipe.owner_columns,
                key_columns=recipe.key_columns,
                holds_test_out=test is not None or test_rows is not None,
                files=files,
            )
        )
        with runner.exchange_folder(build.scratch) as scratch:
            compares = _compares(opened, overlap)
            keys = (*recipe.key_columns, *[FILE_KEY] * (compares and opened.pools_files))
            scanner = Scanner(opened, values, keys, recipe.owner_columns, compares, scratch)
            reading = Reading(scanner=scanner, files=files.used)
            # TFDS takes only such names.
            stored_name = re.sub(r"[^a-z0-9]+", "_", name.removeprefix("tfds:").lower()).strip("_")
            planning = Planning(name=stored_name, reading=reading, recipe=recipe)
            runner.run(Job(planning, build.folder, scratch))
        if runner.is_dry_run:
            for copy in files.copies:
                copy.unlink()
            return Summary(
                path, ("Built the Dataflow job, and did not submit it: this was a dry run.",)
            )
        return Summary.of(build.folder, path)


def _compares(source: Source, overlap: str | None) -> bool:
    """Whether to look for rows that splits or files share."""
    is_wanted = overlap == "drop" if overlap else source.most_shared is not None
    return is_wanted and (source.pools_files or len({part.split for part in source.parts}) > 1)


def _kind(dataset: str | Mapping[str, Any]) -> tuple[str, sources.Kind]:
    if isinstance(dataset, Mapping):
        return "arrays", sources.Kind(partial(from_python, dataset), ("task",))
    if not isinstance(dataset, str):
        raise FedtfError('Give a dataset\'s name, or arrays as {"train": (x, y), "test": (x, y)}.')
    if dataset.startswith("tfds:"):
        return dataset, sources.SOURCES["tfds:NAME"]
    name = dataset.lower().replace("-", "_").replace("cifar_", "cifar")
    name = "cifar10" if name in sources.CIFAR10_PAIRS else name
    if name not in sources.SOURCES:
        raise unknown("dataset", dataset, [*sources.SOURCES, *sources.CIFAR10_PAIRS])
    return name, sources.SOURCES[name]


def _text(value: object) -> str | None:
    return None if value is None else storage.as_text(value)
