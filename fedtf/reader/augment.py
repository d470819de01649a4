"""Random crops, flips and rotations of a whole batch, as one gather of pixels."""

import math
from dataclasses import dataclass
from numbers import Real

import tensorflow as tf

from fedtf.errors import FedtfError, check_switches, whole_number


@dataclass(frozen=True)
class Augment:
    """Shifts each image by up to `pad` pixels, mirrors half of them, and turns each by up to
    `rotate` degrees, to the nearest pixel. What comes in from outside is 0 before normalising.
    """

    pad: int = 0
    flip: bool = False
    rotate: float = 0

    def __post_init__(self) -> None:
        whole_number("pad", self.pad, 0, 2**14)
        check_switches(self, "flip")
        if not (isinstance(self.rotate, Real) and 0 <= self.rotate <= 180):
            raise FedtfError(f"rotate is in degrees from 0 to 180, not {self.rotate!r}.")

    def places(self, shape: tuple[int, ...], draws: tf.Tensor) -> tf.Tensor:
        """For each pixel, the batch's pixel that it shows, or -1 for a blank.

        An image takes four `draws`.
        """
        height, width = shape[:2]
        down, right, mirror, turn = tf.unstack(draws[:, :, None, None], 4, axis=1)
        middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
        y = tf.range(height, dtype=tf.float32)[:, None] - middle_y
        x = tf.range(width, dtype=tf.float32)[None, :] - middle_x
        if self.flip:
            x *= tf.where(mirror < 0.5, -1.0, 1.0)
        if self.rotate:
            angle = (2 * turn - 1) * math.radians(self.rotate)
            y, x = y * tf.cos(angle) - x * tf.sin(angle), y * tf.sin(angle) + x * tf.cos(angle)
        y, x = (
            tf.cast(tf.round(place + middle) + tf.floor(shift * (2 * self.pad + 1)), tf.int32)
            - self.pad
            for place, middle, shift in ((y, middle_y, down), (x, middle_x, right))
        )
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        first = tf.range(tf.shape(draws)[0])[:, None, None] * (height * width)
        return tf.where(inside, first + y * width + x, -1)


def moved(channels: int, values: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """`[pixels, channels]`, taken from `places`. A reshape after it would slow XLA's loop down."""
    places = tf.reshape(places, [-1])
    pixels = tf.gather(tf.reshape(values, [-1, channels]), tf.maximum(places, 0))
    return tf.where(places[:, None] < 0, tf.zeros([], values.dtype), pixels)
