"""Checks a request for batches, chooses the source of its rows, and builds its dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError, whole_number
from fedtf.reader import orders, recycling, tfdata
from fedtf.reader import rounds as round_graph
from fedtf.reader.cache import held_bytes
from fedtf.reader.loading import Runs
from fedtf.reader.orders import Batching, Dataset, Progress, Source
from fedtf.reader.parsing import Scaling
from fedtf.reader.slots import Schedule
from fedtf.reader.supply import Supply
from fedtf.reader.view import View
from fedtf.records.dataset import offsets

_MOST_STEPS = 2**40
# Bytes. Beside two windows, a smaller budget has no room for the files on their way in.
_LEAST_TO_READ_AHEAD = 128 * 10**6
# Bytes. A larger view is loaded by a loop, which is slow to start but holds no second copy.
_READ_AT_ONCE = 2**25
# Bytes. Plain ops parse as many in the time that it takes to trace and compile a new batch size.
_PARSED_IN_A_TRACE = 2**28


@contextmanager
def on_host() -> Iterator[None]:
    """Datasets are built eagerly and on the CPU, even inside a user's function or device scope."""
    with tf.init_scope(), tf.device("CPU:0"):
        yield


def steps_in(rows: int, batch_size: int, drop_remainder: bool = False) -> int:
    batch_size = whole_number("batch_size", batch_size, 1)
    return rows // batch_size if drop_remainder else -(-rows // batch_size)


def epochs(
    supply: Supply,
    view: View,
    batch_size: int,
    *,
    seed: Any,
    shuffled: bool,
    count: int | None,
    start_step: int = 0,
    drop_remainder: bool = False,
    sharing: int = 1,
) -> Dataset:
    """`count` passes over the view, within a `sharing`th of the budget."""
    size, budget = len(view), supply.budget_rows // sharing
    rows = size * (1 if count is None else whole_number("epochs", count))
    steps = steps_in(rows, batch_size, drop_remainder)
    key = supply.key(view, seed, "stream") if shuffled else 0
    fits = supply.is_cached or size <= budget
    may_be_short = count is not None and not drop_remainder
    if may_be_short and fits and batch_size == size and _is_slight(supply, size, rows):
        batch_size, bulk = orders.WHOLE_EPOCH, 1
    else:
        bulk = supply.bulk(batch_size, sharing, shuffled)
    windows = -(-size // max(budget // 2, 1))
    source: Source
    if fits and not supply.is_cached and size * held_bytes(supply.schema) <= _READ_AT_ONCE:
        source = Runs.of(view)
    elif fits or not shuffled:
        source = supply.rows(view)
    else:
        source = supply.mixable_pieces(view, windows)
    batching, scaling = _batching(
        supply,
        view,
        source,
        batch_size,
        training=shuffled,
        # A batch that is never full would be compiled for this one view.
        fused_rows=batch_size * bulk if count is None or rows >= batch_size else 0,
        shuffled=shuffled,
        drop_remainder=not may_be_short,
        is_endless=count is None,
        bulk=bulk,
        reads_ahead=not fits and budget * held_bytes(supply.schema) >= _LEAST_TO_READ_AHEAD,
    )
    at = _progress(key, start_step, count, None if count is None else steps)
    if fits:
        return tfdata.build(orders.epochs, batching, source, scaling, at)
    return tfdata.build(
        orders.windows, batching, source, tf.constant(windows, tf.int64), scaling, at
    )


def _is_slight(supply: Supply, batch_size: int, rows: int) -> bool:
    """Whether plain ops parse these batches sooner than a kernel for their size would."""
    each = supply.x_bytes
    return batch_size * each <= recycling.LEAST_BYTES and rows * each < _PARSED_IN_A_TRACE


def chunks(
    supply: Supply, view: View, batch_size: int, chunk_size: int, seed: Any, start_step: int
) -> Dataset:
    if whole_number("batch_size", batch_size, 1) % whole_number("chunk_size", chunk_size, 1):
        raise FedtfError(f"A batch of {batch_size} does not divide into chunks of {chunk_size}.")
    _check_fit(supply, len(view), "The view that chunks draws from")
    view = view.by_member()
    rows = supply.rows(view)
    batching, scaling = _batching(
        supply, view, rows, batch_size, True, batch_size, chunk_size=chunk_size
    )
    at = _progress(supply.key(view, seed, "chunks"), start_step, None, None)
    ends = tf.constant(offsets(view.member_sizes))
    return tfdata.build(orders.chunks, batching, rows, ends, scaling, at)


def rounds(
    supply: Supply,
    view: View,
    cohort: int | None,
    cohorts: list[list[int]] | None,
    batch_size: int,
    local_epochs: int | None,
    local_steps: int | None,
    seed: Any,
    start_round: int,
) -> Dataset:
    """`cohorts` are places in the split's arrays."""
    key = supply.key(view, seed, "rounds")
    view = view.take(np.flatnonzero(view.sizes)).by_member()
    given = None
    if cohorts is not None:
        view, given = _only_cohorts(supply, view, cohort, cohorts)
        cohort = given.shape[1]
    sizes = view.member_sizes
    cohort = whole_number("The number of clients in a round", cohort, 1, len(sizes))
    if local_steps is None:
        local_epochs = whole_number("local_epochs", 1 if local_epochs is None else local_epochs, 1)
        fewest, most = (
            steps_in(int(n), batch_size) * local_epochs for n in (min(sizes), max(sizes))
        )
    elif local_epochs in (None, 1):
        local_epochs, fewest = None, whole_number("local_steps", local_steps, 1)
        most = fewest
    else:
        raise FedtfError("Give local_epochs or local_steps, not both.")

    rows: Source
    if len(view) <= supply.budget_rows:
        rows = supply.rows(view)
    else:
        taken = np.minimum(sizes, most * batch_size)
        largest = np.sort(taken)[-cohort:].sum() if given is None else taken[given].sum(1).max()
        _check_fit(supply, int(largest), "The largest round")
        rows = Runs.of(view)
    batching, scaling = _batching(
        supply,
        view,
        rows,
        batch_size,
        True,
        cohort * fewest * batch_size,
        cohort * most * batch_size,
    )
    schedule = Schedule(
        batching=batching,
        cohort=cohort,
        local_epochs=local_epochs,
        steps=most if most == fewest else None,
    )
    members = round_graph.Members(
        tf.constant(view.members + supply.first_client),
        tf.constant(sizes, tf.int32),
        None if given is None else tf.constant(given.ravel(), tf.int32),
    )
    count = None if given is None else len(given)
    at = _progress(key, start_round, count, count, "start_round")
    return tfdata.build(round_graph.rounds, schedule, rows, members, scaling, at)


def _only_cohorts(
    supply: Supply, view: View, cohort: int | None, cohorts: list[list[int]]
) -> tuple[View, np.ndarray]:
    """The view of the clients that occur, and the cohorts as places among them."""
    sizes = {count for clients in cohorts for count in (len(clients), len(set(clients)))}
    if len(sizes | {cohort or min(sizes, default=0)}) != 1 or not cohorts:
        raise FedtfError(
            f"Every cohort must have {cohort or 'the same number of'} different clients."
        )
    used, places = np.unique(cohorts, return_inverse=True)
    for absent in np.setdiff1d(used, view.members)[:1]:
        raise FedtfError(f"Client {absent + supply.first_client} has no rows in this view.")
    return view.of_clients(used.tolist()), places.reshape(len(cohorts), -1)


def _batching(
    supply: Supply,
    view: View,
    rows: Source,
    size: int,
    training: bool,
    fused_rows: int,
    most_rows: int = 0,
    **options: Any,
) -> tuple[Batching, Scaling | None]:
    parsing, scaling = supply.parsing(view.clients[view.sizes > 0], training)
    is_fused = parsing.is_worth_fusing(fused_rows)
    batching = Batching(
        parsing=parsing,
        excerpts=supply.excerpts_for(rows),
        size=int(size),
        fused=is_fused,
        recycles=is_fused and max(fused_rows, most_rows) * parsing.x_bytes > recycling.LEAST_BYTES,
        **options,
    )
    return batching, scaling


def _progress(
    key: int, start: int, passes: int | None, steps: int | None, name: str = "start_step"
) -> Progress:
    start = whole_number(name, start, 0, _MOST_STEPS)
    left = tf.data.INFINITE_CARDINALITY if steps is None else max(steps - start, 0)
    last = tfdata.ENDLESS if passes is None else passes if left else 0
    return Progress(*(tf.constant(number, tf.int64) for number in (key, start, last, left)))


def _check_fit(supply: Supply, rows: int, what: str) -> None:
    if rows > supply.budget_rows:
        raise FedtfError(
            f"{what} has {rows:,} rows, and memory holds {supply.budget_rows:,}. Raise memory= in "
            "fedtf.load."
        )


def in_turn(streams: list[Dataset], steps: int | None) -> Dataset:
    """One batch of each stream after another, `steps` times. An ended one gives empty ones."""
    if steps is not None:
        empty = tf.nest.map_structure(
            lambda spec: tf.zeros([0, *spec.shape[1:]], spec.dtype), streams[0].element_spec
        )
        padding = Dataset.from_tensors(empty).repeat()
        streams = [stream.concatenate(padding).take(steps) for stream in streams]
    if len(streams) == 1:
        return streams[0]
    turns = Dataset.choose_from_datasets(streams, Dataset.range(len(streams)).repeat(steps))
    count = tf.data.INFINITE_CARDINALITY if steps is None else steps * len(streams)
    return tfdata.with_length(turns, count)


def placed(stream: Dataset, device: str) -> Dataset:
    """The stream, copied ahead to a device."""
    if tf.DeviceSpec.from_string(device).device_type == "CPU":
        return stream  # The host's memory is every CPU device's.
    return stream.apply(tf.data.experimental.prefetch_to_device(device, 2))
