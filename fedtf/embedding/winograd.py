"""Padded 3×3 convolutions in a quarter of the multiplications (Lavin and Gray, 2016).

Each axis of a map is cut into tiles. A tile and the kernel are both taken to a few nodes, where
one product each stands for the convolution, and the result is taken back.

The transforms are dense products, whose cost grows with the side. So a large map is held as a grid
of patches, `[patch's height, patch's width, patches × batch, channels]`, and a small one as one.
"""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

# The nodes are a polynomial's values at these points and at infinity. More would lose precision.
_POINTS = np.array([0, 1, -1, 0.5, -2])
_TILES = (4, 3)
_LONGEST_WHOLE, _PATCH = 16, 4
# With up to this many nodes in a patch, one pass for both axes is quicker than one for each.
_FEW_NODES = 36
_PADDING = -1

Layers = list[tuple[Any, Any]]  # kernels and biases


class _Axis(NamedTuple):
    taps: np.ndarray  # [nodes, 3]
    into: np.ndarray  # [nodes × tiles, pixels that a patch reads]
    back: np.ndarray  # [pixels of a patch, nodes × tiles]
    reads: np.ndarray  # [pixels that a patch reads, patches]: their places along the side


def at_nodes(kernel: Any, height: int, width: int) -> Any:
    """The kernel as `block` takes it, for maps of this size."""
    down, across = _axis(height).taps, _axis(width).taps
    nodes = ops.matmul(np.float32(np.kron(down, across)), ops.reshape(kernel, (9, -1)))
    return ops.reshape(nodes, (len(down), 1, len(across), *kernel.shape[-2:]))


def block(x: Any, layers: Layers) -> Any:
    """`x`, `[batch, height, width, channels]`, after each layer and its ReLU, and then pooled."""
    _, height, width, _ = x.shape
    down, across = _axis(height), _axis(width)
    x, grid = ops.transpose(x, (1, 2, 0, 3)), (1, 1)
    is_cut = max(height, width) > _LONGEST_WHOLE
    for count, (kernel, bias) in enumerate(layers, 1):
        if is_cut:
            x, grid = _picked(x, grid, down.reads, across.reads)
        x = _transformed(x, down.into, across.into)
        rows, columns, _, channels = x.shape
        by_node = len(down.taps), rows // len(down.taps), len(across.taps), -1, channels
        x = ops.matmul(ops.reshape(x, by_node), kernel)
        x = ops.reshape(x, (rows, columns, -1, kernel.shape[-1]))
        x = _transformed(x, down.back, across.back)
        # Pooling first gives the same, and leaves a quarter to do.
        x = ops.relu((_pooled(x) if count == len(layers) else x) + bias)
    if is_cut:
        x, _ = _picked(x, grid, _whole(height // 2), _whole(width // 2))
    return ops.transpose(x, (2, 0, 1, 3))


def _picked(
    x: Any, grid: tuple[int, int], rows: np.ndarray, columns: np.ndarray
) -> tuple[Any, tuple[int, int]]:
    """The patches that read these rows and columns of the map, and their grid."""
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
    height, width, _, channels = x.shape
    if max(down.shape) * max(across.shape) <= _FEW_NODES:
        x = ops.matmul(np.float32(np.kron(down, across)), ops.reshape(x, (height * width, -1)))
    else:
        x = ops.matmul(np.float32(down), ops.reshape(x, (height, -1)))
        x = ops.matmul(np.float32(across), ops.reshape(x, (len(down), width, -1)))
    return ops.reshape(x, (len(down), len(across), -1, channels))


def _pooled(x: Any) -> Any:
    height, width, _, channels = x.shape
    x = ops.max_pool(ops.reshape(x, (1, height, width, -1)), 2, 2, data_format="channels_last")
    return ops.reshape(x, (height // 2, width // 2, -1, channels))


def _axis(side: int) -> _Axis:
    if side == 2:  # Three products do, as in Karatsuba's method, since the rest meet padding.
        taps = np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]])
        into, back = np.array([[1, 1], [0, 1], [1, 0]]), np.array([[1, 1, 0], [1, 0, 1]])
        return _Axis(taps, into, back, _whole(side))
    if side <= _LONGEST_WHOLE:
        taps, into, back = _tiled(side)
        return _Axis(taps, into[:, 1:-1], back, _whole(side))  # Padding is zero, so it is not read.
    reads = np.arange(-1, _PATCH + 1)[:, None] + np.arange(0, side, _PATCH)
    return _Axis(*_tiled(_PATCH), np.where((reads >= 0) & (reads < side), reads, _PADDING))


def _whole(side: int) -> np.ndarray:
    return np.arange(side)[:, None]


def _tiled(length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three transforms for so many pixels, which read one more on either side."""
    tile = min(_TILES, key=lambda tile: -(-length // tile) * (tile + 2))
    tiles, nodes = -(-length // tile), tile + 2
    into, back = np.zeros((2, nodes, tiles, tiles * tile + 2))
    for at, start in enumerate(range(0, length, tile)):
        into[:, at, start : start + nodes] = np.linalg.inv(_evaluation(nodes, nodes)).T
        back[:, at, start : start + tile] = _evaluation(nodes, tile)
    into, back = (part.reshape(nodes * tiles, -1) for part in (into, back))
    return _evaluation(nodes, 3), into[:, : length + 2], back[:, :length].T


def _evaluation(nodes: int, terms: int) -> np.ndarray:
    powers = np.vander(_POINTS[: nodes - 1], terms, increasing=True)
    return np.vstack([powers, np.eye(terms)[-1]])
