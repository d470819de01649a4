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
    shrinks = size is not None and (None in sides or size < max(sides))
    return ops.image.resize(x, wanted, antialias=shrinks, data_format="channels_last")


def averaging(side: Any, cells: int) -> Any:
    """`[side, cells]`: PyTorch's adaptive average pooling along one axis."""
    place, cell = ops.arange(side)[:, None], ops.arange(cells)
    inside = (place >= cell * side // cells) & (place < -(-(cell + 1) * side // cells))
    inside = ops.cast(inside, "float32")
    return inside / ops.sum(inside, 0)
