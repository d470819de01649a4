"""VGG's blocks of padded 3×3 convolutions, in the cheapest form for the map's size and device."""

from typing import Any

from keras import ops

from fedtf.embedding import winograd
from fedtf.embedding.winograd import Layers

# With fewer, Winograd's passes over memory take longer than the products that they save.
_LEAST_FILTERS = 128
# In a map. With more, Winograd's larger copies of it would double the memory that is needed.
_MOST_PIXELS = 256 * 256


def prepared(layers: Layers, height: int, width: int, on_cpu: bool) -> Layers:
    """A block's layers for a map of this size. A kernel's rank tells `block` its form."""
    is_wide = all(kernel.shape[-1] >= _LEAST_FILTERS for kernel, _ in layers)
    # A GPU's library makes its own choice.
    if on_cpu and is_wide and height * width <= _MOST_PIXELS:
        return [(winograd.at_nodes(kernel, height, width), bias) for kernel, bias in layers]
    if (height, width) == (2, 2):
        return [(_dense(kernel), bias) for kernel, bias in layers]
    return layers


def block(x: Any, layers: Layers) -> Any:
    """`x`, `[batch, height, width, channels]`, after each layer and its ReLU, and then pooled."""
    if len(layers[0][0].shape) == 3:
        return winograd.block(x, layers)
    for kernel, bias in layers:
        if len(kernel.shape) == 2:
            product = ops.matmul(ops.reshape(x, (-1, kernel.shape[0])), kernel)
            x = ops.reshape(product, (-1, 2, 2, kernel.shape[1] // 4))
        else:
            x = ops.conv(x, kernel, padding="same", data_format="channels_last")
        x = ops.relu(x + bias)
    return ops.max_pool(x, 2, 2, data_format="channels_last")


def _dense(kernel: Any) -> Any:
    """On a map of 2×2 five of the nine taps only meet padding, so one product does less."""
    corners = [kernel[1 - i : 3 - i, 1 - j : 3 - j] for i in range(2) for j in range(2)]
    return ops.reshape(ops.concatenate(corners, -1), (4 * kernel.shape[2], -1))
