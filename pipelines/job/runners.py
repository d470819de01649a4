"""Reads Beam's options, and runs the job on the runner that they choose."""

import argparse
import contextlib
import difflib
import functools
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
import pyarrow
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from fedtf.errors import FedtfError, whole_number
from fedtf.memory import keep_freed_blocks
from fedtf.pipelines.job.beam_logging import own_logging
from fedtf.pipelines.job.graph import Job
from fedtf.pipelines.job.supervisor import supervising
from fedtf.records import storage

# Each thread holds a block and its copies, so more would raise the job's memory for little.
_MOST_THREADS = 8


class _Options(PipelineOptions):
    """Beam parses the options anew for each view, and asks for a hundred while it builds a job."""

    view_as: Any = functools.lru_cache(maxsize=16)(PipelineOptions.view_as)


class Runner:
    def __init__(self, words: str | Sequence[str]) -> None:
        self._words = shlex.split(words) if isinstance(words, str) else list(words)
        chooser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        chooser.add_argument("--runner", default="DirectRunner")
        try:
            self._name = chooser.parse_known_args(self._words)[0].runner
        except argparse.ArgumentError as error:
            raise FedtfError(f"Beam option: {error}.") from None
        self._kind = self._name.lower().removesuffix("runner")
        self._runner = self._make_runner()
        self._given = _parse(self._words) if words else {}
        self.is_dry_run = bool(self._given.get("dry_run"))
        if self.is_dry_run and self._kind != "dataflow":
            raise FedtfError(f"Only Dataflow has --dry_run. {self._name} would write the dataset.")
        whole_number("--direct_num_workers", self._given.get("direct_num_workers", 0), 0)

    @property
    def is_local(self) -> bool:
        return self._kind in ("direct", "fnapi")

    @property
    def in_process(self) -> bool:
        return self.is_local and self._given.get("direct_running_mode") != "multi_processing"

    def check_output(self, out: Path) -> None:
        if self._kind == "dataflow" and not storage.is_remote(out):
            raise FedtfError(
                f"Dataflow's workers cannot write to {out}. Give a gs:// path as --out."
            )

    @contextlib.contextmanager
    def exchange_folder(self, scratch: Path) -> Iterator[Path]:
        """Where rows wait between steps. One machine uses its own disk, not an object store."""
        if self.is_local and storage.is_remote(scratch):
            with tempfile.TemporaryDirectory(prefix="fedtf-") as folder:
                yield Path(folder)
        else:
            yield scratch

    def run(self, job: Job) -> None:
        if self.in_process:
            keep_freed_blocks()
        with (
            tempfile.TemporaryDirectory() as temporary,
            supervising(str(job.scratch)),
            own_logging(),
        ):
            options = _Options(self._words, **self._defaults(job, Path(temporary)))
            try:
                pipeline = beam.Pipeline(self._runner, options)
            except ValueError as error:
                raise FedtfError(f"Beam options: {' '.join(str(error).split())}") from None
            job.build(pipeline, self.is_local)
            result: Any = pipeline.run()
            try:
                if not self.is_dry_run:
                    result.wait_until_finish()
            except BaseException:
                if not self.is_local:  # Or the cluster would go on writing.
                    with contextlib.suppress(Exception):
                        result.cancel()
                raise
            finally:
                if self._kind == "dask":
                    result.client.close()

    def _make_runner(self) -> Any:
        if self.is_local:
            return FnApiRunner()  # DirectRunner's own engine; by name, Beam would download Prism.
        try:
            if self._kind == "dask":
                import distributed  # noqa: F401
                from apache_beam.runners.dask.dask_runner import DaskRunner

                return DaskRunner()
            return beam.runners.create_runner(self._name)
        except ImportError as error:
            extra = "dask" if self._kind == "dask" else "gcp"
            raise FedtfError(f"{self._name} needs fedtf's {extra} extra ({error}).") from None
        except ValueError as error:
            raise FedtfError(str(error)) from None

    def _defaults(self, job: Job, temporary: Path) -> dict[str, Any]:
        defaults: dict[str, Any] = {"save_main_session": False}
        if self.is_local:
            defaults["direct_num_workers"] = min(pyarrow.cpu_count(), _MOST_THREADS)
        if self._kind == "dask" and "npartitions" not in self._given:
            defaults["partition_size"] = 1
        if self._kind == "dataflow" and "sdk_container_image" not in self._given:
            from fedtf.pipelines.job.worker_package import build_worker_package

            source = job.planning.reading.scanner.source
            wheel = build_worker_package(temporary, source.needs_tensorflow)
            defaults["extra_packages"] = [*self._given.pop("extra_packages", []), wheel]
        return {name: value for name, value in defaults.items() if name not in self._given}


def _parse(words: list[str]) -> dict[str, Any]:
    """The options that differ from Beam's defaults. Beam itself ignores a misspelt one."""
    parser = _parser()
    try:
        parsed, others = parser.parse_known_args(words)
    except argparse.ArgumentError as error:
        raise FedtfError(f"Beam option: {error}.") from None
    if others:
        near = difflib.get_close_matches(others[0], parser._option_string_actions, 1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise FedtfError(f"Unknown Beam option {others[0]!r}.{hint}")
    given = {word.partition("=")[0] for word in words}
    return {a.dest: getattr(parsed, a.dest) for a in parser._actions if given & {*a.option_strings}}


def _parser() -> argparse.ArgumentParser:
    from apache_beam.options.pipeline_options import _BeamArgumentParser

    parser = _BeamArgumentParser(
        add_help=False, allow_abbrev=False, exit_on_error=False, conflict_handler="resolve"
    )
    for kind in PipelineOptions.__subclasses__():
        kind._add_argparse_args(parser)
    return parser
