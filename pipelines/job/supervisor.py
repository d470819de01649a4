"""Carries a worker's error back to the user, and stops and watches the steps that run here."""

import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

import apache_beam as beam
from apache_beam.runners.worker.statesampler import get_current_tracker

from fedtf.errors import FedtfError
from fedtf.terminal import progress

# Runners wrap or flatten exceptions as they like, but all of them pass on the text.
_WRAPPED = re.compile(r"fedtf-error<([\w%.~/-]*)>")
# The step whose outputs are each step's tasks. The rest are counted in the rows of the scan.
_FED_BY = {"Spill": "Plan", "Write": "ListBuckets", "Pick": "Plan"}

# Beam would log our error, in its wrapping and with a traceback, before we raise it plainly.
logging.getLogger("apache_beam.runners.common").addFilter(
    lambda record: not _WRAPPED.search(record.getMessage())
)


class _Watch:
    """The steps of one job that are running in this process."""

    def __init__(self) -> None:
        self.stopped = False
        self._running = 0
        self._changed = threading.Condition()
        self._outputs: dict[str, int] = {}
        self._step = "Scan"
        self.bar = progress("Scan", None, " rows")

    @contextmanager
    def running(self, step: str) -> Iterator[None]:
        with self._changed:
            self._running += 1
            if step != self._step and step in _FED_BY and not self.stopped:
                self._step, self.bar.unit, self.bar.unit_scale = step, " blocks", False
                self.bar.set_description("Exchange" if step == "Spill" else "Write", refresh=False)
                self.bar.reset(self._outputs.get(_FED_BY[step]))
        try:
            yield
        except BaseException:
            self.stopped = True
            raise
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def count(self, step: str, value: object) -> None:
        with self._changed:
            self._outputs[step] = self._outputs.get(step, 0) + 1
            if step == self._step:
                self.bar.update(getattr(value, "data_rows", step != "Scan"))

    def stop(self) -> None:
        """Waits for the steps under way, which would otherwise write while we clean up."""
        with self._changed:
            self.stopped = True
            self._changed.wait_for(lambda: not self._running)
        self.bar.close()


_watches: dict[str, _Watch] = {}


class Supervised(beam.DoFn):
    def __init__(self, step: str, function: Callable[..., Iterable[Any]], job: str) -> None:
        self._step, self._function, self._job = step, function, job

    def __dir__(self) -> list[str]:
        """Beam inspects each listed method many times over, for a quarter of a small job's time."""
        return ["process"]

    def process(self, element: Any) -> Iterator[tuple[int, Any]]:
        """`element` has the function's arguments: a key and its group or, from `Impulse`, none."""
        watch = _watches.get(self._job)
        try:
            if watch is None:
                yield from self._function(*element)
                return
            _stop_sampling()
            outputs = []  # On one machine these are small.
            with watch.running(self._step):
                for output in () if watch.stopped else self._function(*element):
                    if watch.stopped:
                        return
                    watch.count(self._step, output[1])
                    outputs.append(output)
            yield from outputs
        except (FedtfError, OSError, MemoryError) as error:
            plain = isinstance(error, FedtfError)
            message = (
                str(error)
                if plain
                else f"The {self._step.lower()} step failed: {str(error) or 'out of memory'}."
            )
            raise RuntimeError(f"fedtf-error<{quote(message, errors='replace')}>") from None


def _stop_sampling() -> None:
    """Beam ends a stage by waiting for its profiler to wake, up to a fifth of the stage later."""
    if sampler := get_current_tracker():
        sampler.stop_if_still_running()


@contextmanager
def supervising(job: str) -> Iterator[None]:
    """Surrounds the running of a pipeline, whose scratch folder `job` is its name."""
    watch = _watches[job] = _Watch()
    try:
        yield
    except Exception as error:
        if wrapped := _WRAPPED.search(str(error)):
            raise FedtfError(unquote(wrapped[1])) from None
        raise
    finally:
        # The watch stays listed, so that a step which starts late sees that the job has stopped.
        watch.stop()
