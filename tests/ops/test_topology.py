import networkx as nx
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from fedtf import FedtfError, topology


def adjacency(graph):
    return np.maximum(nx.to_numpy_array(graph, sorted(graph)) > 0, np.eye(len(graph)))


@pytest.mark.parametrize("n", [1, 2, 3, 4, 9, 16])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (topology.ring, nx.cycle_graph),
        (topology.complete, nx.complete_graph),
        (topology.star, lambda n: nx.star_graph(n - 1)),
        (topology.torus, lambda n: nx.grid_2d_graph(n, n, periodic=True)),
        (lambda n, **o: topology.torus(2, n, **o), lambda n: nx.grid_2d_graph(2, n, periodic=True)),
        (topology.exponential, lambda n: nx.circulant_graph(n, [d for d in (1, 2, 4, 8) if d < n])),
    ],
)
def test_graphs_are_those_of_networkx(ours, theirs, n):
    assert ours(n).dtype == tf.float32
    np.testing.assert_array_equal(ours(n), adjacency(theirs(n)))
    np.testing.assert_array_equal(tf.sparse.to_dense(ours(n, sparse=True)), ours(n))


@given(st.integers(1, 12), st.integers(0, 12))
def test_a_regular_graph_has_its_degree_or_cannot_exist(n, degree):
    if nx.is_graphical([degree] * n):
        assert (np.sum(topology.regular(n, degree), 1) == degree + 1).all()
    else:
        with pytest.raises(FedtfError, match="degree"):
            topology.regular(n, degree)


@given(st.integers(1, 9), st.floats(0, 1), st.integers(0, 99))
def test_metropolis_weights_and_their_gap_on_any_graph(n, p, seed):
    graph = nx.gnp_random_graph(n, p, seed)
    w = topology.mixing_matrix(topology.from_edges(n, graph.edges)).numpy()
    np.testing.assert_array_equal(w, w.T)
    np.testing.assert_allclose(w.sum(0), 1, atol=1e-6)
    np.testing.assert_array_equal(w > 0, adjacency(graph))
    for a, b in graph.edges:
        assert w[a, b] == pytest.approx(1 / (1 + max(graph.degree[a], graph.degree[b])))
    gap = float(topology.spectral_gap(w))
    assert (gap > 0) == nx.is_connected(graph)
    assert gap == pytest.approx(1 - np.linalg.norm(w - 1 / n, 2), abs=1e-6)


def test_a_rings_gap_is_the_known_one_in_a_graph_too():
    gap = tf.function(lambda: topology.spectral_gap(topology.mixing_matrix(topology.ring(9))))()
    assert float(gap) == pytest.approx(2 / 3 * (1 - np.cos(2 * np.pi / 9)))


def test_row_averaging_is_an_option_and_takes_directed_graphs():
    directed = [[1.0, 1.0], [0.0, 1.0]]
    w = topology.mixing_matrix(directed, "uniform")
    np.testing.assert_array_equal(w, [[0.5, 0.5], [0, 1]])
    assert float(topology.spectral_gap(w)) == 0.5
    with pytest.raises(FedtfError, match="undirected"):
        topology.mixing_matrix(directed)


@pytest.mark.parametrize(("n", "p"), [(1, 0), (2, 0.5), (30, 0.1), (200, 0.3), (5, 1)])
def test_a_random_graph_is_connected(n, p):
    graph = nx.from_numpy_array(topology.erdos_renyi(n, p, seed=1).numpy() - np.eye(n))
    assert nx.is_connected(graph)
    assert n < 200 or nx.density(graph) == pytest.approx(p, abs=0.01)


def test_a_random_graph_that_cannot_be_connected_says_so():
    with pytest.raises(FedtfError, match="connected"):
        topology.erdos_renyi(50, 0.001, seed=0)


@pytest.mark.parametrize("sparse", [False, True])
def test_gossip_mixes_a_nest_and_gives_the_same_when_the_call_recurs(sparse):
    w, dense = (topology.mixing_matrix(topology.star(4, sparse=form)) for form in (sparse, False))
    for x in np.random.default_rng(0).normal(size=(4, 4, 3, 2)):
        mixed = topology.gossip(w, {"w": x, "b": tf.cast(x[:, 0, 0], tf.float16), "frozen": None})
        np.testing.assert_allclose(mixed["w"], np.einsum("ij,jkl->ikl", dense, x))
        assert (mixed["b"].shape, mixed["b"].dtype, mixed["frozen"]) == ((4,), tf.float16, None)


def test_a_ring_of_100000_nodes_needs_no_dense_matrix():
    w = topology.mixing_matrix(topology.ring(100_000, sparse=True))
    x = np.random.default_rng(0).normal(size=(100_000, 2)).astype(np.float32)
    expected = (np.roll(x, 1, 0) + x + np.roll(x, -1, 0)) / 3
    np.testing.assert_allclose(tf.function(topology.gossip)(w, x), expected, atol=1e-6)


def test_scipys_sparse_matrices_are_taken():
    w = topology.mixing_matrix(nx.to_scipy_sparse_array(nx.cycle_graph(5)))
    np.testing.assert_array_equal(tf.sparse.to_dense(w), topology.mixing_matrix(topology.ring(5)))


def test_sparse_gossip_and_its_gradient_run_under_xla():
    w = topology.mixing_matrix(topology.star(9, sparse=True), weights="uniform")
    x = tf.random.stateless_normal([9, 2, 3], [0, 0])

    def with_gradient(w, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            mixed = topology.gossip(w, x)
        return mixed, tf.convert_to_tensor(tape.gradient(mixed, x))

    found = tf.function(lambda x: with_gradient(w, x), jit_compile=True)(x)
    np.testing.assert_allclose(found, with_gradient(tf.sparse.to_dense(w), x), atol=1e-6)


@pytest.mark.parametrize("weights", ["metropolis", "uniform"])
def test_xla_gives_the_same_mixing_matrix(weights):
    compiled = tf.function(lambda graph: topology.mixing_matrix(graph, weights), jit_compile=True)
    for graph in (topology.ring(16), topology.star(16), topology.torus(4)):
        np.testing.assert_array_equal(compiled(graph), topology.mixing_matrix(graph, weights))


def test_a_ring_s_weights_keep_a_float64_mean():
    assert topology.mixing_matrix(topology.ring(10)).numpy().sum(1, np.float64).tolist() == [1] * 10


def test_recurring_sparse_gossip_keeps_its_gradients():
    w = topology.mixing_matrix(topology.star(5, sparse=True), weights="uniform")
    x = tf.random.stateless_normal([5, 3], [0, 0])

    def gradients(form):
        with tf.GradientTape() as tape:
            tape.watch([w.values, x])
            total = tf.reduce_sum(topology.gossip(form(w), x) ** 2)
        return np.concatenate(list(map(np.ravel, tape.gradient(total, [w.values, x]))))

    for _ in range(4):
        np.testing.assert_allclose(gradients(lambda w: w), gradients(tf.sparse.to_dense), atol=1e-5)
