"""A split beyond memory, of whose files a view or a round takes only a part."""

import gc
import shutil

import numpy as np
import pytest
import tensorflow as tf

import fedtf
from fedtf.reader import streams, tfdata
from fedtf.records.dataset import StoredSplit
from support import gathered, images, rows_of, write_dataset

ORDERS = {
    "a client": lambda data: data.client(700).stream(4, seed=0, epochs=3),
    "a shard": lambda data: data.shard(7, 8, redundancy=0.01).stream(64, seed=0, epochs=2),
    "chunks": lambda data: data.shard(1, 8).chunks(16, 4, seed=0).take(9),
    "rounds": lambda data: data.rounds(9, 4, local_epochs=2, seed=0).take(9),
    "rounds of a shard": lambda data: data.shard(1, 2, "rows", 0.3).rounds(9, 4, seed=0).take(9),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """1,500 clients in 4 files."""
    sizes = np.random.default_rng(0).integers(1, 10, 1500)
    splits = {"train": (*images(sizes.sum(), (16, 16, 2)), sizes)}
    return write_dataset(tmp_path_factory.mktemp("excerpted") / "d", splits)


def load(path, memory=600_000):
    return fedtf.load(path, parser=fedtf.Parser(ids=True), memory=memory)


@pytest.mark.parametrize("order", ORDERS)
def test_batches_are_those_from_the_cache(path, order, monkeypatch):
    monkeypatch.setattr(streams, "_READ_AT_ONCE", 100_000)
    read, cached = (list(ORDERS[order](load(path, memory))) for memory in (600_000, "1GiB"))
    assert cached
    tf.nest.map_structure(np.testing.assert_array_equal, read, cached)


def test_windows_of_scattered_clients_hold_each_row_once_and_read_no_file_twice(path, monkeypatch):
    shard, cached = (load(path, memory).shard(2, 4) for memory in (300_000, "1GiB"))
    expected, _, ids = gathered(cached.batches(50))
    tf.nest.map_structure(np.testing.assert_array_equal, gathered(shard.batches(50))[0], expected)
    monkeypatch.setattr(StoredSplit, "content", None)
    assert sorted(rows_of(shard.stream(50, seed=0, epochs=1))) == sorted(ids["row"])


@pytest.mark.parametrize("order", ["a client", "rounds"])
def test_a_checkpoint_resumes(path, order, tmp_path):
    first, second = (iter(ORDERS[order](load(path))) for _ in "ab")
    next(first)
    saved = tf.train.Checkpoint(iterator=first).write(str(tmp_path / "at"))
    tf.train.Checkpoint(iterator=second).read(saved)
    tf.nest.map_structure(np.testing.assert_array_equal, next(second), next(first))


@pytest.mark.parametrize("order", ["a client", "rounds"])
def test_a_dataset_outlives_its_trace(path, order):
    dataset = ORDERS[order](load(path))
    expected = list(dataset)
    tfdata._traced.cache_clear()  # As a few hundred other batch sizes would.
    gc.collect()
    tf.nest.map_structure(np.testing.assert_array_equal, list(dataset), expected)


def test_a_round_names_a_damaged_file(path, tmp_path):
    file = min(shutil.copytree(path, tmp_path / "d").glob("*tfrecord*"))
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{file.name} is damaged"):
        list(load(file.parent).rounds(9, 4, seed=0).take(9))
