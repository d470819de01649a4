"""Undirected graphs as float32 adjacency matrices with a unit diagonal.

With `sparse=True` each is a `tf.SparseTensor`, and no dense matrix is ever made.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError, whole_number
from fedtf.ops.randomness import Seed, as_pair

type Matrix = tf.Tensor | tf.SparseTensor

_MOST_DENSE_NODES = 2**15
_MOST_DRAWS = 100


def from_edges(n: int, edges: Any, *, sparse: bool = False) -> Matrix:
    """The graph of n nodes, numbered from 0, with these pairs joined."""
    n = _nodes(n, sparse)
    pairs = np.asarray(edges if hasattr(edges, "shape") else list(edges))
    if pairs.size and (pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu"):
        raise FedtfError("Edges are pairs of whole numbers.")
    if pairs.size and not 0 <= pairs.min() <= pairs.max() < n:
        raise FedtfError(f"Edges must join nodes from 0 to {n - 1}.")
    first, second = pairs.astype(np.int64).reshape(-1, 2).T
    cells = np.sort(
        np.concatenate([first * n + second, second * n + first, np.arange(n) * (n + 1)])
    )
    cells = cells[np.diff(cells, prepend=-1) > 0]  # `np.unique` hashes, which takes longer.
    matrix = tf.SparseTensor(np.stack(np.divmod(cells, n), 1), tf.ones(len(cells)), [n, n])
    return matrix if sparse else tf.scatter_nd(matrix.indices, matrix.values, [n, n])


def ring(n: int, *, sparse: bool = False) -> Matrix:
    return _circulant(n, [1], sparse)


def complete(n: int, *, sparse: bool = False) -> Matrix:
    return _circulant(n, range(1, _nodes(n, False) // 2 + 1), sparse)


def exponential(n: int, *, sparse: bool = False) -> Matrix:
    """Each node is joined to those 1, 2, 4, … places away, in both directions."""
    return _circulant(n, 2 ** np.arange((_nodes(n, sparse) - 1).bit_length()), sparse)


def regular(n: int, degree: int, *, sparse: bool = False) -> Matrix:
    """Each node is joined to its nearest on a ring and, for an odd degree, to the one opposite."""
    whole_number(f"With {n} nodes, the degree", degree, 0, _nodes(n, sparse) - 1)
    if n * degree % 2:
        raise FedtfError(f"No graph has {n} nodes of degree {degree}: one of the two must be even.")
    return _circulant(n, [*range(1, degree // 2 + 1), *[n // 2] * (degree % 2)], sparse)


def star(n: int, *, sparse: bool = False) -> Matrix:
    """Node 0 is the centre."""
    return from_edges(n, np.arange(_nodes(n, sparse))[:, None] * [0, 1], sparse=sparse)


def torus(rows: int, cols: int | None = None, *, sparse: bool = False) -> Matrix:
    """A grid that wraps round, square by default. Nodes are numbered row by row."""
    shape = whole_number("rows", rows, 1), whole_number("cols", rows if cols is None else cols, 1)
    grid = np.arange(_nodes(shape[0] * shape[1], sparse)).reshape(shape)
    edges = [np.stack([grid, np.roll(grid, 1, axis)], -1) for axis in (0, 1)]
    return from_edges(grid.size, np.reshape(edges, (-1, 2)), sparse=sparse)


def erdos_renyi(n: int, p: float, *, seed: Seed, sparse: bool = False) -> Matrix:
    """Each pair is joined with probability p. Graphs are drawn until one is connected."""
    from scipy.sparse import coo_array, csgraph

    n = _nodes(n, sparse)
    if not 0 <= p <= 1:
        raise FedtfError(f"p must be from 0 to 1, not {p!r}.")
    pair = tf.get_static_value(as_pair(seed))
    if pair is None:
        raise FedtfError("erdos_renyi needs a seed that is known when the function is traced.")
    rng, pairs = np.random.default_rng([*pair.view(np.uint64), 0]), n * (n - 1) // 2
    before = np.cumsum(np.arange(n))  # How many pairs lie among the nodes up to each.
    for _ in range(_MOST_DRAWS):
        drawn = rng.choice(pairs, rng.binomial(pairs, p), replace=False)
        higher = np.searchsorted(before, drawn, "right")
        edges = np.stack([higher, drawn - before[higher - 1]])
        links = coo_array((np.ones(len(drawn)), tuple(edges)), (n, n))
        if csgraph.connected_components(links, directed=False)[0] == 1:
            return from_edges(n, edges.T, sparse=sparse)
    raise FedtfError(
        f"None of {_MOST_DRAWS} graphs of {n} nodes with p={p} was connected. That takes a p of "
        f"about ln(n)/n = {np.log(n) / n:.3g}."
    )


def _circulant(n: int, distances: Iterable[int], sparse: bool) -> Matrix:
    nodes = np.arange(_nodes(n, sparse))[:, None]
    ends = np.broadcast_arrays(nodes, (nodes + np.fromiter(distances, np.int64)) % n)
    return from_edges(n, np.stack(ends, -1).reshape(-1, 2), sparse=sparse)


def _nodes(n: int, sparse: bool) -> int:
    n = whole_number("The number of nodes", n, 1, 2**31 - 1)
    if n > _MOST_DENSE_NODES and not sparse:
        raise FedtfError(f"{n:,} nodes are too many for a dense matrix. Pass sparse=True.")
    return n
