import time

import numpy as np
import pytest
import tensorflow as tf

import fedtf
from fedtf.reader import streams
from fedtf.records import storage
from fedtf.records.dataset import StoredSplit
from support import gathered, images, python, rows_of, write_dataset

LEFT_OPEN = """
import sys, time, fedtf.reader.streams
from fsspec.implementations.memory import MemoryFileSystem as Store
Store().put(sys.argv[1], "/d", recursive=True)
read = Store.cat_file
Store.cat_file = lambda *given, **options: time.sleep(0.05) or read(*given, **options)
fedtf.reader.streams._LEAST_TO_READ_AHEAD = 0
data = fedtf.load("memory://d", memory=100_000)
iterators = iter(data.stream(7, seed=0)), iter(data.rounds(20, 5, seed=0))
list(map(next, iterators))
"""


@pytest.fixture(autouse=True)
def reading_ahead(monkeypatch):
    monkeypatch.setattr(streams, "_LEAST_TO_READ_AHEAD", 0)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """60 files. 100 KB holds 480 rows, so an epoch is five windows of 12 files."""
    return write_dataset(tmp_path_factory.mktemp("w") / "d", {"train": (*images(1200), [20] * 60)})


def stream(path, **options):
    parser = fedtf.Parser(ids=True)
    return fedtf.load(path, parser=parser, memory=100_000).stream(7, seed=0, **options)


@pytest.mark.parametrize(
    ("dtype", "width"),
    [("uint8", 6), ("uint8", 7), ("uint8", 44), ("uint8", 256), ("int16", 2), ("int32", 6)],
)
def test_every_bit_of_a_row_survives_being_copied_as_floats(tmp_path, width, dtype):
    raw = np.random.default_rng(0).choice(
        np.uint8([0, 1, 0x7C, 0x7F, 0xF0, 0xFF]), (400, 4 * width)
    )
    x = raw.view(dtype)[:, :width].copy()
    path = write_dataset(tmp_path / "d", {"train": (x, np.arange(400) % 2, [100] * 4)})
    data = fedtf.load(path, parser=fedtf.Parser(normalize=None, dtype="float64"), memory=5000)
    assert not data._supply.is_cached
    assert np.array_equal(gathered(data.batches(64))[0], x)


def test_the_next_window_is_read_while_one_is_used_and_no_third(path, monkeypatch):
    copy, fetched = storage.as_path("memory://ahead"), []
    copy.fs.put(str(path), copy.path, recursive=True)
    content = StoredSplit.content
    monkeypatch.setattr(
        StoredSplit, "content", lambda *file: fetched.append(file) or content(*file)
    )
    iterator = iter(stream(copy))
    next(iterator)
    deadline = time.monotonic() + 30
    while len(fetched) < 24 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.5)
    assert len(fetched) == 24


@pytest.mark.parametrize(("pause", "start"), [(0, 0), (0.003, 0), (0, 40)])
def test_reading_ahead_changes_no_row(path, monkeypatch, pause, start):
    ahead = rows_of(
        time.sleep(pause) or batch for batch in stream(path, epochs=2, start_step=start)
    )
    monkeypatch.setattr(streams, "_LEAST_TO_READ_AHEAD", 2**40)
    whole = rows_of(stream(path, epochs=2))
    assert sorted(whole) == sorted([*range(1200)] * 2)
    assert ahead == whole[7 * start :]


def test_a_window_s_batches_parsed_in_bulk_are_those_parsed_singly(tmp_path, monkeypatch):
    path = write_dataset(tmp_path / "d", {"train": (*images(9001), [1003, 7998])})
    parser = fedtf.Parser(ids=True, normalize="client")
    data = fedtf.load(path, parser=parser, memory=1_500_000)
    assert data._supply.bulk(8, 1, True) > 2
    bulk = gathered(data.stream(8, seed=0, epochs=2, start_step=123))
    monkeypatch.setattr(data._supply, "bulk", lambda *_: 1)
    single = gathered(data.stream(8, seed=0, epochs=2, start_step=123))
    tf.nest.map_structure(np.testing.assert_array_equal, bulk, single)


def test_a_checkpoint_resumes_anywhere_in_a_window(path, tmp_path):
    whole, first = rows_of(stream(path).take(200)), iter(stream(path))
    for step in range(75):
        if step in (0, 22, 33, 34, 35, 66):  # A window ends in batch 34.
            saved = tf.train.Checkpoint(iterator=first).write(str(tmp_path / "at"))
            second = iter(stream(path))
            tf.train.Checkpoint(iterator=second).read(saved)
            assert rows_of(next(second) for _ in range(100)) == whole[7 * step :][:700]
        next(first)


def test_a_program_ends_while_remote_files_are_read_ahead(path):
    finished = python("-c", LEFT_OPEN, path)
    assert (finished.returncode, "Traceback" in finished.stderr) == (0, False)
