import itertools
import resource

import numpy as np
import pytest
import tensorflow as tf

import fedtf
from support import write_dataset

X = np.random.default_rng(0).integers(256, size=(60, 48, 48, 1), dtype=np.uint8)
DATASETS = {
    "stream": lambda data: data.stream(8, seed=0),
    "rounds": lambda data: data.rounds(2, 4, seed=0).map(lambda r: (r.x, r.y, r.ids, r.mask)),
}


@pytest.fixture
def data(tmp_path):
    path = write_dataset(tmp_path / "d", {"train": (X, np.arange(60) % 2, [3, 4, 20, 33])})
    return fedtf.load(path, parser=fedtf.Parser(ids=True))


@pytest.fixture(params=DATASETS)
def dataset(request, data, monkeypatch):
    monkeypatch.setattr("fedtf.reader.recycling.LEAST_BYTES", 0)
    return DATASETS[request.param](data)


def test_a_batch_that_is_kept_is_not_overwritten(dataset):
    iterators = iter(dataset), iter(dataset)
    batches = itertools.chain.from_iterable(zip(*iterators))
    for x, _, ids, *mask in list(itertools.islice(batches, 0, 90, 7)):
        expected = X[ids["row"]]
        if mask:
            expected[~mask[0].numpy()] = 0
        np.testing.assert_array_equal(x, expected)


def test_large_batches_that_are_dropped_need_no_fresh_pages(data):
    rounds = data.clients([2, 3]).rounds(1, 4, local_epochs=400, seed=0)
    for iterator in map(iter, (data.stream(8000, seed=0), rounds)):
        faults = []
        for _ in range(40):
            next(iterator)
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        assert np.median(np.diff(faults)) < 2000  # A batch has 18,000 pages or more.


def test_a_checkpoint_holds_the_place(dataset, tmp_path):
    iterator = iter(dataset)
    list(itertools.islice(iterator, 5))
    checkpoint = tf.train.Checkpoint(iterator=iterator)
    path = checkpoint.write(str(tmp_path / "saved"))
    expected = [x for x, *_ in itertools.islice(iterator, 6)]
    checkpoint.read(path)
    for wanted, (x, *_) in zip(expected, iterator):
        np.testing.assert_array_equal(x, wanted)
