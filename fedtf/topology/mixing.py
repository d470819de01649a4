"""Weights for averaging over a graph, and the averaging itself. Matrices are dense or sparse."""

from typing import Any

import tensorflow as tf

from fedtf.errors import FedtfError, unknown
from fedtf.ops.calls import is_under_xla
from fedtf.ops.nests import for_each, grouped, packed_like
from fedtf.ops.shapes import by_device, check_has_rank, dimensions
from fedtf.ops.tensors import as_tensor, checked, widened
from fedtf.topology.graphs import Matrix

_MOST_NODES_FOR_EIGENVALUES = 2**13


def mixing_matrix(adjacency: Any, weights: str = "metropolis") -> Matrix:
    """Float32 weights in the form of `adjacency`, whose rows add up to 1.

    "metropolis" gives an edge 1 / (1 + the larger of its ends' degrees), which is symmetric and
    doubly stochastic on any undirected graph (Xiao and Boyd, 2004). "uniform" averages each node
    with its neighbours, and keeps the nodes' mean only if all have the same degree.
    """
    if weights not in ("metropolis", "uniform"):
        raise unknown("weights", weights, ("metropolis", "uniform"))
    matrix = _square(adjacency)
    cells, values, shape = _cells(matrix)
    (node, other), n = tf.unstack(cells, 2, 1), shape[0]
    is_edge = (tf.cast(values, tf.float64) != 0) & (node != other)
    ones = tf.cast(is_edge, tf.float64)
    sizes = 1 + tf.math.unsorted_segment_sum(ones, node, n)
    shares = ones / tf.gather(sizes, node)
    if weights == "metropolis":
        there, back = (
            tf.sort(tf.where(is_edge, c, -1)) for c in (node * n + other, other * n + node)
        )
        message = 'Metropolis weights need an undirected graph. Pass weights="uniform".'
        shares = tf.minimum(shares, 1 / tf.gather(sizes, other))
        shares = checked(shares, tf.reduce_all(there == back), message)
    # A node keeps what the rounded shares leave, or the mean of float64 values would drift.
    shares = tf.cast(shares, tf.float32)
    given = tf.math.unsorted_segment_sum(tf.cast(shares, tf.float64), node, n)
    if isinstance(matrix, tf.SparseTensor):
        cells, shares = cells[is_edge], shares[is_edge]
    cells = tf.concat([cells, tf.range(n)[:, None] * [1, 1]], 0)
    values = tf.concat([shares, tf.cast(1 - given, tf.float32)], 0)
    if isinstance(matrix, tf.SparseTensor):
        return tf.sparse.reorder(tf.SparseTensor(cells, values, shape))
    return tf.ensure_shape(tf.scatter_nd(cells, values, shape), matrix.shape)


def _cells(matrix: Matrix) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Indices and values, among which are all that are not 0, and the shape."""
    if isinstance(matrix, tf.SparseTensor):
        return matrix.indices, matrix.values, matrix.dense_shape
    if not is_under_xla():  # Which gives wrong results for sizes that depend on values.
        return _cells(tf.sparse.from_dense(matrix))
    shape = tf.shape(matrix, tf.int64)
    places = tf.range(shape[0] * shape[1])
    return tf.stack([places // shape[0], places % shape[0]], 1), tf.reshape(matrix, [-1]), shape


def spectral_gap(w: Any) -> tf.Tensor:
    """1 minus the second largest magnitude among w's eigenvalues; 0 if the graph is in pieces."""
    w = _square(w)
    if (w.shape[0] or 0) > _MOST_NODES_FOR_EIGENVALUES:
        raise FedtfError(f"spectral_gap takes up to {_MOST_NODES_FOR_EIGENVALUES:,} nodes.")
    w = tf.cast(tf.sparse.to_dense(w) if isinstance(w, tf.SparseTensor) else w, tf.float64)
    # Float32 rows add up to 1 only within 1e-7, which would pass for a gap.
    excess = tf.reduce_sum(w, 1) - 1
    message = "spectral_gap takes a mixing matrix, whose rows add up to 1. See mixing_matrix."
    w = checked(w - tf.linalg.diag(excess), tf.reduce_all(tf.abs(excess) < 1e-4), message)
    magnitudes = tf.cond(
        tf.reduce_all(w == tf.transpose(w)),
        lambda: tf.abs(tf.linalg.eigvalsh(w)),
        lambda: tf.abs(tf.linalg.eigvals(w)),
    )
    gap = 1 - tf.math.top_k(tf.pad(magnitudes, [[0, 1]]), 2).values[1]
    return tf.cast(tf.where(gap < 1e-12, tf.zeros_like(gap), gap), tf.float32)


def gossip(w: Any, stacked: Any) -> Any:
    """One round of averaging, w·x, of a tensor or nest whose first axis is the nodes."""
    w, groups = _square(w), grouped(stacked)
    for (x,) in filter(None, groups):
        check_has_rank("gossip", x)
        if not x.dtype.is_floating or not x.shape[:1].is_compatible_with(w.shape[:1]):
            raise FedtfError(
                f"gossip takes floats with a first axis of {w.shape[0]} nodes, not {x.dtype.name} "
                f"of the shape {x.shape}."
            )
    parts = (w.values, w.indices, w.dense_shape) if isinstance(w, tf.SparseTensor) else (w,)
    with_w = [group and (*group, *parts) for group in groups]
    return packed_like(stacked, for_each(_mixed, [()] * len(groups), with_w))


def _mixed(x: tf.Tensor, weights: tf.Tensor, *layout: tf.Tensor) -> tf.Tensor:
    """A sparse matrix has a `layout`: its indices and its shape."""
    rows = widened(by_device(x))
    multiply = _sparse_product if layout else tf.matmul
    product = multiply(tf.cast(weights, rows.dtype), rows, *layout)
    return tf.reshape(tf.cast(product, x.dtype), dimensions(x))


def _sparse_product(
    weights: tf.Tensor, rows: tf.Tensor, indices: tf.Tensor, shape: tf.Tensor
) -> tf.Tensor:
    """Through the CSR kernel, which unlike `tf.sparse.sparse_dense_matmul` uses every core."""
    if is_under_xla():  # Which has no sparse kernels.
        terms = weights[:, None] * tf.gather(rows, indices[:, 1])
        return tf.math.unsorted_segment_sum(terms, indices[:, 0], dimensions(rows)[0])
    w = tf.sparse.reorder(tf.SparseTensor(indices, weights, shape))
    # In a loop or a branch, a gradient can use only tensors of that graph's own.
    return _by_csr(w.values, *map(tf.identity, (rows, w.indices, shape)))


@tf.custom_gradient  # TensorFlow's own fails if the tape is outside the graph.
def _by_csr(weights: tf.Tensor, rows: tf.Tensor, indices: tf.Tensor, shape: tf.Tensor) -> Any:
    def gradients(above: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        ends = tf.gather(above, indices[:, 0]) * tf.gather(rows, indices[:, 1])
        w = tf.SparseTensor(indices, weights, shape)
        return tf.reduce_sum(ends, 1), tf.sparse.sparse_dense_matmul(w, above, True), None, None

    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=indices, values=weights, dense_shape=shape
    )
    return tf.raw_ops.SparseMatrixMatMul(a=matrix, b=rows), gradients


def _square(matrix: Any) -> Matrix:
    if hasattr(matrix, "tocoo"):  # SciPy's, as NetworkX gives.
        cells = matrix.tocsr().tocoo()
        matrix = tf.SparseTensor(
            tf.cast(tf.stack(cells.coords, 1), tf.int64), cells.data, cells.shape
        )
    matrix = matrix if isinstance(matrix, tf.SparseTensor) else as_tensor(matrix)
    shape = matrix.shape
    if shape.rank not in (None, 2) or not shape[:1].is_compatible_with(shape[1:]):
        raise FedtfError(f"Expected a square matrix, not one of the shape {shape}.")
    return matrix
