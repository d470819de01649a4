"""What the user wants done to each batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from fedtf.errors import FedtfError, check_switches, unknown, whole_number
from fedtf.quantize import Quantizer
from fedtf.reader.augment import Augment
from fedtf.records.scaling import BY_CLIENT
from fedtf.records.schema import Schema
from fedtf.terminal import count_of

NORMALIZATIONS = ("unit", "symmetric", "dataset", "client", "client_split")
# Twenty times what pixels from 0 to 1 can have.
_LARGEST_UNIT_DEVIATION = 10


@dataclass(frozen=True, kw_only=True)
class Parser:
    """Turns stored rows into `(x, y)`, in the order of these arguments.

    augment: random crops, flips and rotations, for training rows only and never on `batches`.
    normalize: "unit" (x/255), "symmetric" (x/128 − 1), `(mean, std)`, or the statistics of the
        "dataset", of the "client"'s training rows, or of its rows in this split, "client_split".
    expand_categories: a table's categorical columns become one-hot, and are not normalised.
    flatten, one_hot, dtype: flat rows; one-hot labels; the float type.
    quantize, label_bits: x, and a one-hot y, as int64 of a `Field` or `FixedPoint`.
    ids: adds a third item, a dict of each row's "client" and "row".
    """

    augment: Augment | None = None
    normalize: Any = None
    expand_categories: bool = False
    flatten: bool = False
    one_hot: bool = False
    dtype: Any = tf.float32
    quantize: Quantizer | None = None
    label_bits: int | None = None
    ids: bool = False

    def __post_init__(self) -> None:
        # Stored in hashable forms, since a parser is the key to its traced functions.
        object.__setattr__(self, "dtype", _float_type(self.dtype))
        object.__setattr__(self, "normalize", _normalization(self.normalize))
        check_switches(self, "expand_categories", "flatten", "one_hot", "ids")
        if not isinstance(self.augment, Augment | None):
            raise FedtfError(f"augment takes a fedtf.Augment(...), not {self.augment!r}.")
        if not isinstance(self.quantize, Quantizer | None):
            raise FedtfError(f"quantize takes a Field() or a FixedPoint(), not {self.quantize!r}.")
        if self.label_bits is not None and not (self.quantize and self.one_hot):
            raise FedtfError("label_bits needs quantize= and one_hot=True.")
        if self.quantize and self.one_hot and self.label_one > self.quantize.largest:
            raise FedtfError(f"{self.quantize} cannot hold a label of {self.label_one}.")

    @property
    def label_one(self) -> int:
        """What 1 is in a quantized one-hot label."""
        bits = self.quantize.bits if self.quantize and self.label_bits is None else self.label_bits
        return 1 << whole_number("label_bits", bits, 0, 62)

    def check(self, schema: Schema, pooled_mean: list[float]) -> None:
        if self.one_hot and schema.is_regression:
            raise FedtfError("one_hot needs classes, and these labels are for regression.")
        if self.augment and len(schema.shape) not in (2, 3):
            raise FedtfError(f"augment needs images, and these rows have the shape {schema.shape}.")
        by_channel = self.normalize in ("dataset", *BY_CLIENT)
        if self.augment and by_channel and schema.is_series:
            raise FedtfError(
                f"Rows of the shape {schema.shape} are normalised as (time, channels), which "
                "augment would mix. If they are pictures, convert x[..., None]."
            )
        if (self.augment or by_channel) and _has_channels_first(schema.shape, bool(self.augment)):
            raise FedtfError(
                f"These images have the shape {schema.shape}, and the parser needs their channels "
                "last. Convert np.moveaxis(x, 1, -1)."
            )
        if isinstance(self.normalize, tuple):
            _check_statistics(schema, pooled_mean, *self.normalize)


def _has_channels_first(shape: tuple[int, ...], is_picture: bool) -> bool:
    """As PyTorch keeps images. Other rows, such as a series, may well have a short first axis."""
    if len(shape) != 3 or not shape[0] <= 4 < min(shape[1:]):
        return False
    return is_picture or (shape[0] in (1, 3) and shape[1] == shape[2])


def _check_statistics(
    schema: Schema, pooled_mean: list[float], mean: tuple[float, ...], std: tuple[float, ...]
) -> None:
    if {len(mean), len(std)} - {1, schema.channels}:
        raise FedtfError(
            f"Rows of the shape {schema.shape} have {count_of(schema.channels, 'channel')}, so "
            "normalize takes one mean and deviation, or one for each."
        )
    if schema.is_image and (max(mean) > 1 or max(std) > _LARGEST_UNIT_DEVIATION):
        raise FedtfError(
            "For images, normalize takes the mean and deviation of pixels from 0 to 1. "
            "Divide both by 255."
        )
    is_of_unit_scale = all(0 < number < 1 for number in (*mean, *std))
    if is_of_unit_scale and not schema.is_image and np.mean(pooled_mean) > _LARGEST_UNIT_DEVIATION:
        raise FedtfError(
            f"These values average {np.mean(pooled_mean):.3g}, and only uint8 images are divided "
            "by 255 first. Give normalize the mean and deviation of the values as they are stored."
        )


def _float_type(dtype: Any) -> tf.DType:
    try:
        if tf.as_dtype(dtype).is_floating:
            return tf.as_dtype(dtype)
    except TypeError:
        pass
    raise FedtfError(f"dtype must be a float type, not {dtype!r}. For integers, see quantize=.")


def _normalization(given: Any) -> Any:
    if given is None or isinstance(given, str):
        if given not in (None, *NORMALIZATIONS):
            raise unknown("normalize=", given, [*NORMALIZATIONS, "(mean, std)"])
        return given
    try:
        mean, std = (np.ravel(part).astype(np.float64) for part in given)
    except TypeError, ValueError:
        raise FedtfError(f"normalize takes a name or (mean, std), not {given!r}.") from None
    if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std >= 0).all()):
        raise FedtfError("normalize takes a finite mean, and a finite deviation of at least 0.")
    return tuple(mean.tolist()), tuple(std.tolist())
