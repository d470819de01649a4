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
        time.sleep({pause})
data = fedtf.load(sys.argv[1], memory=int(sys.argv[2]))
{warm}
before = process.memory_info().rss
threading.Thread(target=watch, daemon=True).start()
{work}
print(peak[0] - before)
"""


def growth(path, memory, warm, work, pause=0.002):
    return int(printed_by(GROWTH.format(warm=warm, work=work, pause=pause), path, memory))


def test_a_dataset_of_many_budgets_grows_the_process_by_at_most_one_and_a_half(tmp_path):
    x, y = np.zeros((40_000, 2000)), np.arange(40_000) % 2
    path = write_dataset(tmp_path / "d", {"train": (x, y, [400] * 100)})
    warm = "next(iter(data.client(0).stream(32, seed=0)))"
    work = "assert sum(len(y) for _, y in data.stream(32, seed=0, epochs=2)) == 80_000"
    for budget in (x.nbytes // 10, x.nbytes // 4):  # The larger one reads ahead.
        assert growth(path, budget, warm, work) < 1.5 * budget


def test_visiting_4_000_clients_leaks_no_memory(tmp_path):
    path = write_dataset(tmp_path / "d", {"train": (*images(18_000), [4] * 4_500)})
    visit = "for client in range({}): next(iter(data.client(client).stream(4, seed=0)))"
    assert growth(path, 2**30, visit.format(500), visit.format("500, 4_500"), pause=0.1) < 2e6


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
