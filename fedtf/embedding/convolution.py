"""3×3 convolutions with padding, in the cheapest form for the map's size and the device."""

from typing import Any

import numpy as np
from keras import ops

# Winograd's F(4, 3) evaluates polynomials at these points and at infinity (Lavin and Gray, 2016).
_POINTS = np.array([0, 1, -1, 0.5, -2])
_TILE, _NODES = 4, 6
# With fewer channels, or a larger map, the transforms cost more than they save.
_FEWEST_CHANNELS, _LARGEST_SIDE = 128, 16


def prepared(kernel: Any, height: int, width: int, on_cpu: bool) -> Any:
    """The kernel in the form for a map of this size. Its rank tells `convolved` which that is."""
    *_, channels, filters = kernel.shape
    if (height, width) == (2, 2):
        # Five of the nine taps only meet padding, so one dense product does less.
        corners = [kernel[1 - i : 3 - i, 1 - j : 3 - j] for i in range(2) for j in range(2)]
        return ops.reshape(ops.concatenate(corners, -1), (4 * channels, -1))
    tiles_fit = height % _TILE == width % _TILE == 0 and max(height, width) <= _LARGEST_SIDE
    # A GPU's library makes its own choice.
    if on_cpu and tiles_fit and channels >= _FEWEST_CHANNELS:
        spread = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)
        nodes = ops.matmul(spread, ops.reshape(kernel, (9, -1)))
        return ops.reshape(nodes, (_NODES, 1, _NODES, channels, filters))
    return kernel


def convolved(x: Any, kernel: Any) -> Any:
    """`x` is `[batch, height, width, channels]`, and `kernel` is plain or `prepared` for it."""
    if len(kernel.shape) == 2:
        product = ops.matmul(ops.reshape(x, (-1, kernel.shape[0])), kernel)
        return ops.reshape(product, (-1, 2, 2, kernel.shape[1] // 4))
    if len(kernel.shape) == 5:
        return _winograd(x, kernel)
    return ops.conv(x, kernel, padding="same", data_format="channels_last")


def _winograd(x: Any, kernel: Any) -> Any:
    """A quarter of the multiplications."""
    _, height, width, channels = x.shape
    (down, up), (across, back) = _transforms(height), _transforms(width)
    x = ops.transpose(x, (1, 2, 0, 3))
    x = ops.matmul(down, ops.reshape(x, (height, -1)))
    x = ops.matmul(across, ops.reshape(x, (len(down), width, -1)))
    x = ops.matmul(ops.reshape(x, (_NODES, height // _TILE, _NODES, -1, channels)), kernel)
    x = ops.matmul(back, ops.reshape(x, (len(down), len(across), -1)))
    x = ops.matmul(up, ops.reshape(x, (len(down), -1)))
    return ops.transpose(ops.reshape(x, (height, width, -1, kernel.shape[-1])), (2, 0, 1, 3))


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _transforms(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: from the map to each node of each tile, padding included, and back."""
    tiles, into = side // _TILE, np.linalg.inv(_evaluation(_NODES)).T
    forward, back = np.zeros((_NODES, tiles, side + 2)), np.zeros((side, _NODES, tiles))
    for tile, start in enumerate(range(0, side, _TILE)):
        forward[:, tile, start : start + _NODES] = into
        back[start : start + _TILE, :, tile] = _evaluation(_TILE).T
    return forward[..., 1:-1].reshape(-1, side).astype("f"), back.reshape(side, -1).astype("f")
