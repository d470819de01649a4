import itertools
import shutil
from collections import OrderedDict
from unittest.mock import Mock

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import fedtf
from fedtf import FedtfError
from fedtf.reader import tfdata
from support import gathered, images, rows_of, write_dataset


def test_batches_are_one_pass_in_stored_order(small, memory):
    batches = small.load(memory=memory).batches(128)
    assert isinstance(batches, tf.data.Dataset)
    assert [len(y) for _, y, _ in batches] == [128, 128, 44]
    assert len(batches) == 3
    x, y, ids = gathered(batches)
    assert (x.dtype, y.dtype) == (np.float32, np.int32)
    np.testing.assert_array_equal(x, small.x)
    np.testing.assert_array_equal(y, small.y)
    np.testing.assert_array_equal(ids["client"], small.owners)


def doubled_if_even(x, y, ids):
    if y[0] % 2 == 0:  # For AutoGraph to rewrite.
        x *= 2
    return OrderedDict(y=y, x={"z": x, "a": (ids["row"],)})


@pytest.mark.parametrize(
    "transformed",
    [
        lambda d: d.skip(1).take(3).cache().repeat(2).prefetch(1).enumerate(),
        lambda d: d.filter(lambda x, y, ids: y[0] > 0).map(doubled_if_even),
        lambda d: d.map(lambda x, y, ids: y),
        lambda d: d.map(lambda x, y, ids: (tf.RaggedTensor.from_tensor(y[:, None]), None)).take(2),
    ],
)
def test_datasets_made_from_ours_give_what_stock_ones_do(small, transformed):
    ours = small.load().batches(32)
    found, expected = list(transformed(ours)), list(transformed(tf.data.Dataset.zip(ours)))
    assert expected
    assert repr(found) == repr(expected)


def test_every_epoch_is_a_fresh_shuffle_of_each_row(small, memory):
    stream = small.load(memory=memory).stream(128, seed=0, epochs=3)
    x, y, ids = gathered(stream)
    assert [len(y) for _, y, _ in stream] == [128] * 7 + [4]
    assert len(stream) == 8
    np.testing.assert_array_equal(x, small.x[ids["row"]])
    np.testing.assert_array_equal(y, small.y[ids["row"]])
    epochs = ids["row"].reshape(3, 300)
    assert (np.sort(epochs) == np.arange(300)).all()
    assert np.mean(epochs[0] == epochs[1]) < 0.1


def test_shapes_are_static_wherever_batches_are_full(small, memory):
    data = small.load(memory=memory)
    endless = data.stream(32, seed=0)
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    for dataset in (endless, data.batches(32, drop_remainder=True)):
        assert dataset.element_spec[0].shape == (32, 8, 8, 3)
    assert len(data.batches(32, drop_remainder=True)) == 9
    assert data.batches(32).element_spec[0].shape.as_list() == [None, 8, 8, 3]


def test_the_order_is_pinned(small):
    assert rows_of(small.load().stream(8, seed=0).take(1)) == [76, 280, 73, 62, 101, 283, 34, 3]
    assert rows_of(small.load().client(3).stream(8, seed=(1, 2)).take(1)) == [
        188,
        183,
        192,
        190,
        189,
        177,
        195,
        184,
    ]
    assert rows_of(small.load(memory=15_000).stream(8, seed=0).take(1)) == [
        242,
        192,
        10,
        188,
        36,
        247,
        190,
        98,
    ]


def test_the_order_of_a_view_that_fits_does_not_depend_on_memory(small):
    orders = [small.load(memory=m).client(0).stream(7, seed=1, epochs=2) for m in ("1GiB", 15_000)]
    assert rows_of(orders[0]) == rows_of(orders[1])


def test_neighbouring_seeds_epochs_and_devices_are_unrelated(small):
    data = small.load()
    streams = [data.stream(300, seed=seed, epochs=2) for seed in (0, 1)]
    orders = [order for stream in streams for order in np.reshape(rows_of(stream), (2, 300))]
    for device, stream in enumerate(data.per_device(600, 2, seed=2, by="rows", redundancy=1)):
        orders.append((np.array(rows_of(stream.take(1))) - 150 * device) % 300)
    assert np.abs(np.corrcoef(orders) - np.eye(6)).max() < 0.2


@pytest.mark.parametrize("start", [1, 9, 10, 19, 40])
def test_start_step_continues_exactly_augmentation_included(small, memory, start):
    data = small.load(memory=memory, augment=fedtf.Augment(pad=2, flip=True, rotate=10))
    whole = [x.numpy().tobytes() for x, *_ in data.stream(32, seed=3, epochs=2)]
    resumed = data.stream(32, seed=3, epochs=2, start_step=start)
    assert [x.numpy().tobytes() for x, *_ in resumed] == whole[start:]
    assert len(resumed) == len(whole[start:])


def test_a_late_start_reads_nothing_before_it(small, memory):
    data = small.load(memory=memory)
    late = rows_of(data.stream(30, seed=0, start_step=10**11).take(11))
    assert sorted(late[:300]) == list(range(300))
    assert rows_of(data.stream(30, seed=0, start_step=10**11 + 10).take(1)) == late[300:]


def test_a_checkpoint_restores_the_iterator_and_holds_no_dataset(tmp_path):
    path = write_dataset(tmp_path / "d", {"train": (*images(6000, (32, 32, 1)), [3000, 3000])})
    for memory in ("1GiB", "4MB"):
        parser = fedtf.Parser(ids=True, normalize="client", quantize=fedtf.Field())
        first, second = (
            iter(fedtf.load(path, "train", parser, memory).stream(4, seed=0)) for _ in "ab"
        )
        next(first)
        saved = tf.train.Checkpoint(iterator=first).write(str(tmp_path / memory))
        tf.train.Checkpoint(iterator=second).read(saved)
        assert rows_of(next(first) for _ in range(9)) == rows_of(next(second) for _ in range(9))
        assert (
            sum(file.stat().st_size for file in tmp_path.glob(f"{memory}.*")) < 600_000
        )  # A tenth.


@pytest.mark.parametrize("quantize", [None, fedtf.Field()], ids=str)
def test_batches_parsed_in_bulk_are_those_parsed_singly(tmp_path, quantize):
    path = write_dataset(tmp_path / "d", {"train": (*images(9001, (16, 16, 3)), [1003, 7998])})
    parser = fedtf.Parser(ids=True, normalize="client", quantize=quantize)
    bulk, single = (fedtf.load(path, "train", parser, m).client(0) for m in ("1GiB", "1MB"))
    assert [data._supply.bulk(8, 1, True) > 4 for data in (bulk, single)] == [True, False]
    for make in (
        lambda data: data.batches(8),
        lambda data: data.batches(8, drop_remainder=True),
        lambda data: data.stream(8, seed=0, epochs=2, start_step=123),
        lambda data: data.stream(8, seed=0, start_step=3).take(200),
    ):
        ours, expected = make(bulk), make(single)
        assert (len(ours), ours.element_spec) == (len(expected), expected.element_spec)
        assert [len(y) for _, y, _ in ours] == [len(y) for _, y, _ in expected]
        tf.nest.map_structure(np.testing.assert_array_equal, gathered(ours), gathered(expected))


def test_a_client_smaller_than_a_batch_fills_it_with_epochs(small):
    assert sorted(rows_of(small.load().client(1).stream(9, seed=0).take(1))) == sorted(
        [50, 51, 52] * 3
    )


def test_an_empty_view_has_no_batches_and_no_stream(small, memory):
    empty = small.load(
        "test", memory // 3 if isinstance(memory, int) else memory, normalize="client"
    ).client(1)
    assert list(empty.batches(4)) == []
    with pytest.raises(FedtfError, match="no rows"):
        empty.stream(4, seed=0)


def test_datasets_work_in_and_from_a_function(small):
    data = small.load(ids=False)

    @tf.function
    def total(batches):
        return sum(
            d.reduce(0, lambda n, b: n + tf.reduce_sum(b[1])) for d in (batches, data.batches(64))
        )

    assert total(data.batches(64)) == 2 * small.y.sum()
    iterator = iter(data.batches(200))
    assert len(tf.function(lambda it: next(it))(iterator)[1]) == 200
    assert len(next(iterator)[1]) == 100


def test_chunks_are_of_one_client_and_weigh_rows_alike(small):
    data = small.load()
    chunks = data.chunks(256, chunk_size=4, seed=0)
    x, _, ids = gathered(chunks.take(100))
    np.testing.assert_array_equal(x, small.x[ids["row"]])
    assert (np.ptp(ids["client"].reshape(-1, 4), axis=1) == 0).all()
    assert stats.chisquare(np.bincount(ids["row"][::4], minlength=300)).pvalue > 1e-3
    assert rows_of(data.chunks(256, 4, seed=0, start_step=99).take(1)) == ids["row"][-256:].tolist()
    tight = small.load(memory=15_000)
    assert rows_of(tight.client(0).chunks(8, 4, seed=0).take(3)) == rows_of(
        data.client(0).chunks(8, 4, seed=0).take(3)
    )
    with pytest.raises(FedtfError, match="memory"):
        tight.chunks(8, 4, seed=0)


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_file_raises_by_name_before_any_of_its_rows(small, memory, damage, tmp_path):
    file = shutil.copytree(small.path, tmp_path / "d") / "arrays-train.tfrecord-00005-of-00006"
    content = bytearray(file.read_bytes())
    content[-100] ^= 1
    file.unlink() if damage == "remove" else file.write_bytes(content[: -(damage == "cut") or None])
    seen = []
    data = fedtf.load(file.parent, parser=fedtf.Parser(ids=True), memory=memory)
    with pytest.raises((FedtfError, tf.errors.OpError), match=file.name):
        seen.extend(int(ids["client"][0]) for *_, ids in data.batches(1))
    assert 5 not in seen
    assert len(rows_of(data.client(0).batches(8))) == 50


def test_visiting_clients_traces_nothing_new(small, memory):
    data = small.load(memory=memory, normalize="client")
    next(iter(data.client(0).stream(4, seed=0)))
    traces = tfdata._traced.cache_info().misses
    for client in (1, 3, 4):
        next(iter(data.client(client).stream(4, seed=client, start_step=client)))
    assert tfdata._traced.cache_info().misses == traces


def test_whole_clients_as_one_batch_share_a_trace(small, memory):
    data, found = small.load(memory=memory, normalize="unit", augment=fedtf.Augment(1)), {}
    for client in (3, 0, 1, 4):
        traces, view = tfdata._traced.cache_info().misses, data.client(client)
        found[view] = list(view.stream(len(view), seed=0, epochs=3, start_step=1))
        assert client == 3 or tfdata._traced.cache_info().misses == traces
        assert not list(view.stream(len(view), seed=0, epochs=1, start_step=1))
    for view, batches in found.items():
        expected = list(view.stream(len(view), seed=0).take(3))[1:]
        tf.nest.map_structure(np.testing.assert_array_equal, batches, expected)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda d: d.stream(0, seed=0),
        lambda d: d.stream(8, seed=None),
        lambda d: d.stream(8, seed=0, start_step=-1),
        lambda d: d.per_device(10, 4, seed=0),
        lambda d: d.distribute(
            Mock(tf.distribute.ParameterServerStrategy, num_replicas_in_sync=1), 8, seed=0
        ),
        lambda d: d.chunks(10, 4, seed=0),
        lambda d: d.client(6),
        lambda d: d.client(0).client(1),
        lambda d: d.clients([1, 1]),
        lambda d: d.shard(4, 4),
        lambda d: d.shard(0, 2, by="files"),
        lambda d: d.rounds(7, 4, seed=0),
        lambda d: d.rounds(batch_size=4, seed=0, cohorts=[[0, 1], [2]]),
        lambda d: d.rounds(batch_size=4, seed=0, cohorts=itertools.repeat([0, 1])),
        lambda d: d.per_device(8, [0, 1], seed=0),
    ],
)
def test_mistakes_are_errors(small, mistake):
    with pytest.raises(FedtfError):
        mistake(small.load())


def test_a_checkpoint_s_counter_may_be_the_start_but_not_in_a_graph(small):
    data, counter = small.load(), tf.Variable(3)
    resumed, expected = (data.stream(50, seed=0, epochs=1, start_step=n) for n in (counter, 3))
    assert rows_of(resumed) == rows_of(expected) != []
    assert len(data.rounds(batch_size=5, cohorts=[[0]] * 5, seed=0, start_round=counter)) == 2
    with pytest.raises(FedtfError, match="variable of a graph"):
        tf.function(lambda: data.stream(50, seed=counter))()
