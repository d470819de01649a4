"""Padded 3×3 convolutions in a quarter of the multiplications (Lavin and Gray, 2016).

A map is cut into tiles. A tile and the kernel are both taken to a few nodes, where one product
each stands for the convolution, and the result is taken back. Maps are held as a grid of tiles,
`[tile's height, tile's width, tiles × batch, channels]`, so that each step is one long product.
"""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

# The nodes are a polynomial's values at these points and at infinity. More would lose precision.
_POINTS = np.array([0, 1, -1, 0.5, -2])
_TILE = 4
_PADDING = -1

Layers = list[tuple[Any, Any]]  # kernels and biases


class _Axis(NamedTuple):
    taps: np.ndarray  # [nodes, 3]
    into: np.ndarray  # [nodes, pixels that a tile reads]
    back: np.ndarray  # [pixels of a tile, nodes]
    reads: np.ndarray  # [pixels that a tile reads, tiles]: their places along the side


def at_nodes(kernel: Any, height: int, width: int) -> Any:
    """`[nodes, channels, filters]`: the kernel as `block` takes it, for maps of this size."""
    nodes = _transformed(kernel, _axis(height).taps, _axis(width).taps)
    return ops.reshape(nodes, (-1, *kernel.shape[2:]))


def block(x: Any, layers: Layers) -> Any:
    """`x`, `[batch, height, width, channels]`, after each layer and its ReLU, and then pooled."""
    _, height, width, _ = x.shape
    down, across = _axis(height), _axis(width)
    x, grid = ops.transpose(x, (1, 2, 0, 3)), (1, 1)
    is_cut = max(height, width) > _TILE
    for count, (kernel, bias) in enumerate(layers, 1):
        if is_cut:
            x, grid = _picked(x, grid, down.reads, across.reads)
        x = _transformed(x, down.into, across.into)
        product = ops.matmul(ops.reshape(x, (kernel.shape[0], -1, kernel.shape[1])), kernel)
        x = ops.reshape(product, (*x.shape[:2], -1, kernel.shape[2]))
        x = _transformed(x, down.back, across.back)
        # Pooling first gives the same, and leaves a quarter to do.
        x = ops.relu((_pooled(x) if count == len(layers) else x) + bias)
    if is_cut:
        x, _ = _picked(x, grid, _whole(height // 2), _whole(width // 2))
    return ops.transpose(x, (2, 0, 1, 3))


def _picked(
    x: Any, grid: tuple[int, int], rows: np.ndarray, columns: np.ndarray
) -> tuple[Any, tuple[int, int]]:
    """The tiles that read these rows and columns of the map, and their grid."""
    height, width, _, channels = x.shape
    held = np.arange(height * width * grid[0] * grid[1]).reshape(height, width, *grid)
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    places = held[rows % height, columns % width, rows // height, columns // width]
    is_padding = (rows == _PADDING) | (columns == _PADDING)
    x = ops.reshape(x, (held.size, -1))
    if is_padding.any():
        x, places[is_padding] = ops.concatenate([x, ops.zeros_like(x[:1])]), held.size
    x = ops.take(x, np.int32(places), 0)
    return ops.reshape(x, (*places.shape[:2], -1, channels)), places.shape[2:]


def _transformed(x: Any, down: np.ndarray, across: np.ndarray) -> Any:
    """Both of the first axes in one pass over memory, which is worth the extra products."""
    both = np.kron(down, across).astype(np.float32)
    product = ops.matmul(both, ops.reshape(x, (both.shape[1], -1)))
    return ops.reshape(product, (len(down), len(across), -1, x.shape[-1]))


def _pooled(x: Any) -> Any:
    height, width, _, channels = x.shape
    x = ops.max_pool(ops.reshape(x, (1, height, width, -1)), 2, 2, data_format="channels_last")
    return ops.reshape(x, (height // 2, width // 2, -1, channels))


def _axis(side: int) -> _Axis:
    if side == 2:  # Three products do, as in Karatsuba's method, since the rest meet padding.
        taps = np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]])
        into, back = np.array([[1, 1], [0, 1], [1, 0]]), np.array([[1, 1, 0], [1, 0, 1]])
        return _Axis(taps, into, back, _whole(side))
    tile = min(side, _TILE)
    nodes = tile + 2
    taps, back = _evaluation(nodes, 3), _evaluation(nodes, tile).T
    into = np.linalg.inv(_evaluation(nodes, nodes)).T
    if side == tile:  # Both its neighbours are padding, which need not be read.
        return _Axis(taps, into[:, 1:-1], back, _whole(side))
    reads = np.arange(-1, tile + 1)[:, None] + np.arange(0, side, tile)
    return _Axis(taps, into, back, np.where((reads >= 0) & (reads < side), reads, _PADDING))


def _whole(side: int) -> np.ndarray:
    return np.arange(side)[:, None]


def _evaluation(nodes: int, terms: int) -> np.ndarray:
    powers = np.vander(_POINTS[: nodes - 1], terms, increasing=True)
    return np.vstack([powers, np.eye(terms)[-1]])
