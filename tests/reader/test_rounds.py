import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedtf
from fedtf import FedtfError
from fedtf.reader import draws


@pytest.mark.parametrize("memory", ["1GiB", 58_000])
def test_a_round_holds_each_local_epoch_of_each_client_padded_with_zeros(small, memory):
    data = small.load(memory=memory, normalize="symmetric", one_hot=True)
    for r in data.rounds(3, batch_size=16, local_epochs=2, seed=0).take(6).as_numpy_iterator():
        assert len(set(r.clients)) == 3
        assert r.sizes.tolist() == [small.sizes[client] for client in r.clients]
        assert r.x.shape == (3, 2 * -(-max(r.sizes) // 16), 16, 8, 8, 3)
        assert not r.x[~r.mask].any()
        assert not r.y[~r.mask].any()
        np.testing.assert_array_equal(r.x[r.mask], small.x[r.ids["row"][r.mask]] / 128 - 1)
        for client, size, rows, mask in zip(r.clients, r.sizes, r.ids["row"], r.mask):
            steps = -(-size // 16)
            first, second = (rows[e * steps :][:steps][mask[e * steps :][:steps]] for e in (0, 1))
            assert mask.sum() == 2 * size
            assert (
                sorted(first) == sorted(second) == np.flatnonzero(small.owners == client).tolist()
            )
            assert size < 9 or (first != second).any()


def test_a_round_depends_only_on_its_number_and_the_seed(small):
    augment = fedtf.Augment(pad=1)
    seventh, *_ = small.load(augment=augment).rounds(2, 8, seed=5).skip(7).take(1)
    resumed = next(
        iter(small.load(memory=50_000, augment=augment).rounds(2, 8, seed=5, start_round=7))
    )
    np.testing.assert_array_equal(resumed.x, seventh.x)


def test_clients_are_drawn_alike_and_never_empty(small):
    rounds = small.load("test", ids=False).rounds(2, 10, seed=0).take(500)
    assert isinstance(next(iter(rounds)), fedtf.Round)
    counts = np.bincount(np.concatenate([r.clients for r in rounds]))
    assert counts[1] == 0
    assert stats.chisquare(np.delete(counts, 1)).pvalue > 1e-3


@given(
    st.integers(1, 40),
    st.integers(0, 5000),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 2**40),
)
def test_a_cohort_is_the_start_of_tensorflow_s_shuffle_of_all_clients(count, others, key, number):
    seed = tf.constant(key, tf.int64), tf.constant(number, tf.int64)
    whole = draws.permuted(tf.range(count + others), *seed)
    np.testing.assert_array_equal(draws.first_permuted(count, count + others, *seed), whole[:count])


def test_local_steps_and_given_cohorts(small):
    rounds = small.load().rounds(batch_size=2, local_steps=5, cohorts=[[1, 2], [4, 0]], seed=0)
    assert rounds.element_spec.mask.shape == (2, 5, 2)
    assert len(rounds) == 2
    first, second = rounds
    assert (first.clients.numpy().tolist(), second.clients.numpy().tolist()) == ([1, 2], [4, 0])
    assert np.sum(first.mask, 2).tolist() == [[2, 1, 2, 1, 2], [2] * 5]
    assert len(set(first.ids["row"][1].numpy().ravel())) == 10


def test_a_large_client_s_few_steps_draw_all_its_rows_alike_and_none_twice(small):
    rounds = small.load().rounds(batch_size=4, local_steps=3, cohorts=[[1, 3, 2]] * 400, seed=0)
    rows = np.array([r.ids["row"].numpy().reshape(3, 12) for r in rounds])
    for place, client in ((1, 3), (2, 2)):
        own = rows[:, place]
        assert (small.owners[own] == client).all()
        assert (np.diff(np.sort(own)) > 0).all()
        for drawn in (own, own[:, :4], own[:, -4:]):
            counts = np.bincount(drawn.ravel(), minlength=300)[small.owners == client]
            assert stats.chisquare(counts).pvalue > 1e-3


def test_only_the_rows_that_a_round_takes_must_fit(small):
    with pytest.raises(FedtfError, match="round has 219 rows"):
        small.load(memory=15_000).rounds(2, 8, seed=0)
    read, cached = (
        [r.x for r in small.load(memory=memory).rounds(2, 8, local_steps=2, seed=0).take(9)]
        for memory in (15_000, "1GiB")
    )
    np.testing.assert_array_equal(read, cached)
