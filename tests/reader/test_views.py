import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import fedtf
from fedtf import FedtfError
from fedtf.reader.view import View
from fedtf.records.dataset import offsets
from support import images, rows_of, write_dataset

SIZES = st.lists(st.integers(0, 30), min_size=1, max_size=12)


@given(SIZES, st.integers(1, 9), st.sampled_from(["clients", "rows"]))
def test_shards_hold_each_row_once_and_are_balanced(sizes, count, by):
    shards = View.whole(offsets(sizes)).shards(count, by, 0, range(count))
    assert sorted(np.concatenate([shard.positions() for shard in shards])) == [*range(sum(sizes))]
    lengths = [len(shard) for shard in shards]
    if by == "clients" and len(sizes) == count:
        assert lengths == sizes
    elif by == "clients" and np.count_nonzero(sizes) >= count:
        assert all((shard.sizes == np.array(sizes)[shard.clients]).all() for shard in shards)
        assert np.ptp(lengths) <= max(sizes)
    else:
        assert np.ptp(lengths) <= 1


@given(SIZES, st.integers(1, 6), st.sampled_from(["clients", "rows"]), st.floats(0, 2))
def test_redundancy_adds_the_rows_of_the_devices_that_follow(sizes, count, by, share):
    view = View.whole(offsets(sizes))
    own = [shard.positions().tolist() for shard in view.shards(count, by, 0, range(count))]
    for device, shard in enumerate(view.shards(count, by, share, range(count))):
        circle = [row for rows in own[device:] + own[:device] for row in rows]
        assert shard.positions().tolist() == circle[: len(own[device]) + round(share * sum(sizes))]


def test_a_view_describes_its_own_rows(small, memory):
    data = small.load(memory=memory)
    for view in (data, data.clients([3, 0]), data.shard(2, 3, "rows", redundancy=0.9)):
        rows = view.source_rows
        assert rows.tolist() == rows_of(view.batches(50))
        counts = [
            np.bincount(small.y[rows[small.owners[rows] == c]], minlength=4)
            for c in view.client_ids
        ]
        np.testing.assert_array_equal(view.label_counts, counts)
        np.testing.assert_array_equal(view.client_sizes, np.sum(counts, 1))
    assert data.clients([3, 0]).client_ids.tolist() == [3, 0]
    assert (len(data), data.num_clients, data.steps(128)) == (300, 6, 3)


@pytest.mark.parametrize(("memory", "devices"), [("1GiB", ["/CPU:0"] * 4), (15_000, 4)])
def test_devices_stream_their_own_shards(small, memory, devices):
    data = small.load(memory=memory)
    streams = data.per_device(64, devices, seed=0, epochs=1)
    for device, stream in enumerate(streams):
        assert len(next(iter(stream))[1]) == 16
        assert sorted(rows_of(stream)) == sorted(data.shard(device, 4).source_rows)
    assert sorted(row for stream in streams for row in rows_of(stream)) == [*range(300)]


def test_clients_that_share_files_keep_their_own_rows_and_statistics(tmp_path, memory):
    sizes = np.random.default_rng(0).integers(2, 9, 1500)
    x, y = images(sizes.sum(), (16, 16, 2))
    path = write_dataset(tmp_path / "d", {"train": (x, y, sizes)})
    budget = memory if isinstance(memory, str) else 1_000_000
    data = fedtf.load(path, parser=fedtf.Parser(normalize="client"), memory=budget)
    (found, _), *_ = data.batches(len(x))
    for own, rows in zip(
        np.split(found.numpy(), offsets(sizes)[1:-1]), np.split(x, offsets(sizes)[1:-1])
    ):
        np.testing.assert_allclose(
            own, (rows - rows.mean((0, 1, 2))) / rows.std((0, 1, 2)), atol=1e-5
        )


def test_a_client_or_seed_from_a_graph_is_refused(small):
    data = small.load()
    for make in (data.client, lambda seed: data.stream(4, seed=(0, seed))):
        with pytest.raises(FedtfError, match="must be known in Python"):
            tf.function(make, autograph=False)(tf.constant(1))


def test_changing_the_counts_does_not_change_the_view(small):
    data = small.load()
    data.label_counts[:] = 0
    assert data.label_counts.sum() == 300


def test_a_client_with_no_rows_is_no_batch(small):
    client = small.load("test").client(1)
    assert list(client.batches(len(client))) == []
