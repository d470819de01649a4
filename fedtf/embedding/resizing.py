"""Brings images to the size at which they are embedded, and the last map to the size asked for."""

from typing import Any

from keras import ops

SMALLEST = 32  # Five poolings leave nothing of less.


def resized(shape: Any, size: int | None) -> tuple[int, int]:
    """The height and width at which images of `shape` are embedded."""
    return (size, size) if size else (max(shape[0], SMALLEST), max(shape[1], SMALLEST))


def fitted(x: Any, size: int | None) -> Any:
    """A graph may not know the sides: Keras forgets them once `predict` has seen two sizes."""
    sides = tuple(x.shape[1:3])
    if None in sides:
        wanted = tuple(size or ops.maximum(side, SMALLEST) for side in ops.shape(x)[1:3])
    elif (wanted := resized(sides, size)) == sides:
        return x
    if size is None or (None not in sides and size >= max(sides)):
        return ops.image.resize(x, wanted, data_format="channels_last")
    # TensorFlow's own antialiasing does not run under XLA.
    down, across = (_smoothing(side, size) for side in ops.shape(x)[1:3])
    return ops.einsum("niwc,wj->nijc", ops.einsum("nhwc,hi->niwc", x, down), across)


def _smoothing(side: Any, size: int) -> Any:
    """`[side, size]`: bilinear weights along one axis, as wide as a new pixel if that is wider."""
    step = ops.cast(side, "float32") / size
    old, new = (ops.cast(ops.arange(count), "float32") + 0.5 for count in (side, size))
    weights = ops.relu(1 - ops.abs(old[:, None] - new * step) / ops.maximum(step, 1))
    return weights / ops.sum(weights, 0)


def averaging(side: Any, cells: int) -> Any:
    """`[side, cells]`: PyTorch's adaptive average pooling along one axis."""
    place, cell = ops.arange(side)[:, None], ops.arange(cells)
    inside = (place >= cell * side // cells) & (place < -(-(cell + 1) * side // cells))
    inside = ops.cast(inside, "float32")
    return inside / ops.sum(inside, 0)
