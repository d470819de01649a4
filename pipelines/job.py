"""The Beam graph: scan, plan, exchange, write. It uses only Create, ParDo and GroupByKey."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam

from fedtf.pipelines import steps
from fedtf.pipelines.supervisor import Supervised

# DaskRunner keeps the number of partitions that it starts with, so even one file starts several.
_FEWEST_TASKS = 16
_spilling = threading.Lock()


@dataclass(frozen=True)
class Job:
    planning: steps.Planning
    folder: Path
    scratch: Path

    def build(self, pipeline: beam.Pipeline, on_one_machine: bool) -> None:
        reading = self.planning.reading
        order = reading.order()
        tasks = [(task, task) for task in (*order, *range(len(order), _FEWEST_TASKS))]
        rows = _Rows(self.scratch, self.folder, self.planning.name)
        routings = (
            pipeline
            | "Tasks" >> beam.Create(tasks, reshuffle=False)
            | "SpreadTasks" >> beam.GroupByKey()
            | self._step("Scan", _Scan(reading))
            | "GatherLabels" >> beam.GroupByKey()
            | self._step("Plan", _Plan(self.planning))
            | "SpreadBlocks" >> beam.GroupByKey()
        )
        if on_one_machine:
            # The local engine would hold all that passes a GroupByKey in memory.
            written = (
                routings
                | self._step("Spill", rows.spill)
                | "AwaitSpills" >> beam.GroupByKey()
                | self._step("ListBuckets", rows.list_buckets)
                | "SpreadBuckets" >> beam.GroupByKey()
                | self._step("Write", rows.write_spilled)
            )
        else:
            written = (
                routings
                | self._step("Route", rows.route)
                | "Exchange" >> beam.GroupByKey()
                | self._step("Write", rows.write)
            )
        written | "GatherFiles" >> beam.GroupByKey() | self._step("Finish", rows.finish)

    def _step(self, name: str, function: Callable[[int, Any], Iterable[Any]]) -> Any:
        step = beam.ParDo(Supervised(name, function, str(self.scratch)))
        return name >> step.with_output_types(tuple[int, Any])


# Each step takes a key and its group, and yields keys and values. Key 0 gathers all on one worker.


@dataclass(frozen=True)
class _Scan:
    reading: steps.Reading

    def __call__(self, task: int, _: object) -> Iterator[tuple[int, Any]]:
        return ((0, found) for found in self.reading(task))


@dataclass(frozen=True)
class _Plan:
    planning: steps.Planning

    def __call__(self, _: int, found: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        return self.planning(found)


@dataclass(frozen=True)
class _Rows:
    scratch: Path
    folder: Path
    name: str

    def route(self, _: int, routings: Iterable[steps.Routing]) -> Iterator[tuple[int, bytes]]:
        for bucket, entries in steps.route(self.scratch, next(iter(routings))):
            yield bucket, entries.tobytes()

    def write(self, bucket: int, entries: Iterable[bytes]) -> Iterator[tuple[int, Any]]:
        yield 0, steps.write(self.scratch, self.folder, bucket, b"".join(entries))

    def spill(self, _: int, routings: Iterable[steps.Routing]) -> Iterator[tuple[int, None]]:
        for bucket, entries in steps.route(self.scratch, next(iter(routings))):
            with _spilling, self._spill_file(bucket).open("ab") as file:
                file.write(entries.data)
        yield 0, None

    def list_buckets(self, *_: object) -> Iterator[tuple[int, None]]:
        for staged in self.scratch.glob("block-*"):
            staged.unlink(missing_ok=True)
        for bucket in range(len(steps.outline_in(self.scratch).buckets)):
            yield bucket, None

    def write_spilled(self, bucket: int, _: object) -> Iterator[tuple[int, Any]]:
        return self.write(bucket, [self._spill_file(bucket).read_bytes()])

    def finish(self, _: int, written: Iterable[Any]) -> Iterator[tuple[int, None]]:
        steps.finish(self.scratch, self.folder, self.name, written)
        yield 0, None

    def _spill_file(self, bucket: int) -> Path:
        return self.scratch / f"bucket-{bucket}"
