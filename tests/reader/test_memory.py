import numpy as np
import pytest
import tensorflow as tf

import fedtf
from forking import printed_by
from support import images, rows_of, write_dataset

GROWTH = """
import sys, psutil, threading, time, fedtf
process, peak = psutil.Process(), [0]
def watch():
    while True:
        peak[0] = max(peak[0], process.memory_info().rss)
        time.sleep(0.002)
data = fedtf.load(sys.argv[1], memory=int(sys.argv[2]))
next(iter(data.client(0).stream(32, seed=0)))
before = process.memory_info().rss
threading.Thread(target=watch, daemon=True).start()
assert sum(len(y) for _, y in data.stream(32, seed=0, epochs=2)) == 80_000
print(peak[0] - before)
"""

# The allocators' own counts, since the process's size wanders by megabytes.
KEPT = """
import ctypes, gc, sys, fedtf
from tensorflow.python.pywrap_tfe import TFE_ClearScalarCache
class Counts(ctypes.Structure):
    _fields_ = [("values", ctypes.c_size_t * 10)]
(counts := ctypes.CDLL(None).mallinfo2).restype = Counts
data = fedtf.load(sys.argv[1])
def in_use_after(clients):
    for client in clients:
        next(iter(data.client(client).stream(4, seed=0)))
    TFE_ClearScalarCache()  # TensorFlow keeps up to 1,024 constants.
    gc.collect()
    _, _, _, _, mapped, _, _, small, _, _ = counts().values
    return mapped + small + 64 * sys.getallocatedblocks()
before = in_use_after(range(200))
print(in_use_after(range(200, 800)) - before)
"""


def test_a_dataset_of_many_budgets_grows_the_process_by_at_most_one_and_a_half(tmp_path):
    x, y = np.zeros((40_000, 2000)), np.arange(40_000) % 2
    path = write_dataset(tmp_path / "d", {"train": (x, y, [400] * 100)})
    for budget in (x.nbytes // 10, x.nbytes // 4):  # The larger one reads ahead.
        assert int(printed_by(GROWTH, path, budget)) < 1.5 * budget


def test_visiting_clients_leaks_less_than_500_bytes_for_each(tmp_path):
    path = write_dataset(tmp_path / "d", {"train": (*images(3200), [4] * 800)})
    assert int(printed_by(KEPT, path)) < 500 * 600


@pytest.mark.parametrize("clients", [500, 2000])
def test_a_label_sorted_dataset_is_better_mixed_than_by_stock_in_the_same_memory(tmp_path, clients):
    rows, width = 40_000, 2000 if clients > 1000 else 20
    x, y = np.zeros((rows, width), np.float32), np.arange(rows) * 10 // rows
    path = write_dataset(tmp_path / "d", {"train": (x, y, [rows // clients] * clients)})
    data = fedtf.load(path, parser=fedtf.Parser(ids=True), memory=x.nbytes // 10)
    ours = np.array(rows_of(data.stream(250, seed=0, epochs=1)))
    files = tf.data.Dataset.list_files(str(path / "*tfrecord*"), seed=0)
    stock = files.interleave(tf.data.TFRecordDataset, 16).shuffle(rows // 10, seed=0).batch(250)
    spec = {"row": tf.io.FixedLenFeature([], tf.int64)}
    theirs = np.concatenate([tf.io.parse_example(batch, spec)["row"] for batch in stock])

    def distance(order):
        return np.abs(np.eye(10)[y[order]].reshape(-1, 250, 10).mean(1) - 0.1).sum(1).mean() / 2

    print(distance(ours), distance(theirs))
    assert sorted(ours) == [*range(rows)]
    assert distance(ours) < distance(theirs)


@pytest.mark.parametrize("labels", [np.arange(10_000) / 7, np.int64(np.arange(10_000) < 1000)])
def test_sites_that_differ_in_a_quantity_or_a_rare_class_are_mixed(tmp_path, labels):
    splits = {"train": (np.zeros((10_000, 2)), labels, [1000] * 10)}
    path = write_dataset(tmp_path / "d", splits, partition="column:name=site")
    data = fedtf.load(path, parser=fedtf.Parser(ids=True), memory=50_000)
    sites = np.reshape(rows_of(data.stream(100, seed=0, epochs=1)), (100, 100)) // 1000
    assert np.mean([len(set(batch)) for batch in sites]) > 4
