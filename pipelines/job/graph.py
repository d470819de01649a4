"""The Beam graph: scan, plan, exchange, write. It needs only Create, ParDo and GroupByKey."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam

from fedtf.pipelines.job.supervisor import Supervised
from fedtf.pipelines.steps import exchange, picking, writing
from fedtf.pipelines.steps.planning import Planning

# DaskRunner keeps the number of partitions that it starts with, so even one file starts several.
_FEWEST_TASKS = 16


@dataclass(frozen=True)
class Job:
    planning: Planning
    folder: Path
    scratch: Path

    def build(self, pipeline: beam.Pipeline, on_one_machine: bool) -> None:
        reading = self.planning.reading
        order = reading.order()
        tasks = [(task, task) for task in (*order, *range(len(order), _FEWEST_TASKS))]
        scratch, folder = self.scratch, self.folder
        if on_one_machine:  # Building `Create` takes a fifth of a small job's time.
            start = pipeline | beam.Impulse() | self._step("Tasks", list, tasks)
        else:
            start = pipeline | "Tasks" >> beam.Create(tasks, reshuffle=False)
        routings = (
            start
            | "SpreadTasks" >> beam.GroupByKey()
            | self._step("Scan", reading)
            | "GatherLabels" >> beam.GroupByKey()
            | self._step("Plan", self.planning)
            | "SpreadBlocks" >> beam.GroupByKey()
        )
        if lent := reading.scanner.source.lent:
            written = routings | self._step("Pick", picking.write, lent, scratch, folder)
        elif on_one_machine:
            written = (
                routings
                | self._step("Spill", exchange.spill, scratch)
                | "AwaitSpills" >> beam.GroupByKey()
                | self._step("ListBuckets", exchange.list_spilled, scratch)
                | "SpreadBuckets" >> beam.GroupByKey()
                | self._step("Write", writing.write_spilled, scratch, folder)
            )
        else:
            written = (
                routings
                | self._step("Route", exchange.route, scratch)
                | "Exchange" >> beam.GroupByKey()
                | self._step("Write", writing.write, scratch, folder)
            )
        finish = self._step("Finish", writing.finish, scratch, folder, self.planning.name)
        written | "GatherFiles" >> beam.GroupByKey() | finish

    def _step(self, name: str, function: Callable[..., Iterable[Any]], *given: object) -> Any:
        step = beam.ParDo(Supervised(name, partial(function, *given), str(self.scratch)))
        return name >> step.with_output_types(tuple[int, Any])
