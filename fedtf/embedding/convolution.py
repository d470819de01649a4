"""3×3 convolutions with padding, in the cheapest form for the map's size and the device."""

from itertools import groupby
from typing import Any

import numpy as np
from keras import ops

# Winograd's F(4, 3) evaluates polynomials at these points and at infinity (Lavin and Gray, 2016).
_POINTS = np.array([0, 1, -1, 0.5, -2])
_TILE, _NODES = 4, 6
# Winograd's form must save this share of the products, to pay for its passes over memory.
_LEAST_SAVING = 0.5

Layers = list[tuple[Any, Any]]  # kernels and biases


def prepared(kernel: Any, height: int, width: int, on_cpu: bool) -> Any:
    """The kernel in the form for a map of this size. Its rank tells `convolved` which that is."""
    *_, channels, filters = kernel.shape
    if (height, width) == (2, 2):
        # Five of the nine taps only meet padding, so one dense product does less.
        corners = [kernel[1 - i : 3 - i, 1 - j : 3 - j] for i in range(2) for j in range(2)]
        return ops.reshape(ops.concatenate(corners, -1), (4 * channels, -1))
    # A GPU's library makes its own choice.
    if on_cpu and _winograd_pays(height, width, channels, filters):
        spread = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)
        nodes = ops.matmul(spread, ops.reshape(kernel, (9, -1)))
        return ops.reshape(nodes, (_NODES, 1, _NODES, channels, filters))
    return kernel


def convolved(x: Any, layers: Layers) -> Any:
    """`x`, `[batch, height, width, channels]`, after each layer and its ReLU."""
    for is_winograd, run in groupby(layers, lambda layer: len(layer[0].shape) == 5):
        x = (_by_winograd if is_winograd else _directly)(x, list(run))
    return x


def _directly(x: Any, layers: Layers) -> Any:
    for kernel, bias in layers:
        if len(kernel.shape) == 2:
            product = ops.matmul(ops.reshape(x, (-1, kernel.shape[0])), kernel)
            x = ops.reshape(product, (-1, 2, 2, kernel.shape[1] // 4))
        else:
            x = ops.conv(x, kernel, padding="same", data_format="channels_last")
        x = ops.relu(x + bias)
    return x


def _winograd_pays(height: int, width: int, channels: int, filters: int) -> bool:
    growth = _NODES / _TILE
    transforming = (growth * height + growth**2 * width) * (channels + filters)
    for_a_pixel = growth**2 * channels * filters + transforming
    is_cheaper = for_a_pixel < (1 - _LEAST_SAVING) * 9 * channels * filters
    return is_cheaper and height % _TILE == width % _TILE == 0


def _by_winograd(x: Any, layers: Layers) -> Any:
    """A quarter of the multiplications, between products that transform each axis of the maps."""
    _, height, width, _ = x.shape
    (down, up), (across, back) = _transforms(height), _transforms(width)
    x = ops.transpose(x, (1, 2, 0, 3))
    for kernel, bias in layers:
        channels, filters = kernel.shape[-2:]
        x = ops.matmul(down, ops.reshape(x, (height, -1)))
        x = ops.matmul(across, ops.reshape(x, (len(down), width, -1)))
        x = ops.matmul(ops.reshape(x, (_NODES, height // _TILE, _NODES, -1, channels)), kernel)
        x = ops.matmul(back, ops.reshape(x, (len(down), len(across), -1)))
        x = ops.matmul(up, ops.reshape(x, (len(down), -1)))
        x = ops.relu(ops.reshape(x, (height, width, -1, filters)) + bias)
    return ops.transpose(x, (2, 0, 1, 3))


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _transforms(side: int) -> tuple[np.ndarray, np.ndarray]:
    """From the pixels along one axis to each node of each tile, padding included, and back."""
    tiles, interpolation = side // _TILE, np.linalg.inv(_evaluation(_NODES)).T
    into, back = np.zeros((_NODES, tiles, side + 2)), np.zeros((_NODES, tiles, side))
    for tile, start in enumerate(range(0, side, _TILE)):
        into[:, tile, start : start + _NODES] = interpolation
        back[:, tile, start : start + _TILE] = _evaluation(_TILE)
    there, home = into[..., 1:-1].reshape(-1, side), back.reshape(-1, side).T
    return there.astype(np.float32), home.astype(np.float32, order="C")
