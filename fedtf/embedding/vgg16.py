"""VGG16's convolutions (Simonyan and Zisserman, 2015) as a frozen Keras model of raw pixels."""

from itertools import pairwise
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import keras
import numpy as np
from keras import ops

from fedtf.embedding import weights as sources
from fedtf.embedding.convolution import block, prepared
from fedtf.embedding.engine import features_of, is_worth_starting
from fedtf.embedding.resizing import averaging, fitted
from fedtf.embedding.winograd import Layers
from fedtf.errors import FedtfError, unknown

# Each precision, and the type that it computes in.
PRECISIONS = {
    "float32": "float32",
    "tensorfloat32": "float32",
    "float16": "float16",
    "bfloat16": "bfloat16",
}
_BLOCK_BOUNDS = (0, 2, 4, 7, 10, 13)
# Keras clones a layer through its config, which holds no weights.
_described: WeakValueDictionary[str, VGG16] = WeakValueDictionary()


@keras.saving.register_keras_serializable(package="fedtf")
class VGG16(keras.Model):
    """Maps a batch of grey or RGB pixels from 0 to 255 to 512 float32 features each.

    weights: a Hugging Face repository in torchvision's layout, "imagenet" for Keras's own,
        "random", or a .safetensors or .h5 file. Each gets the preprocessing it was trained with.
    precision: "float32", or for a GPU "tensorfloat32", "float16" ("half") or "bfloat16".
    trainable: True for fine-tuning. A model that is made frozen stays so, and no tape watches it.
    """

    def __init__(
        self, weights: Any = sources.DEFAULT, precision: str = "float32", **options: Any
    ) -> None:
        precision = "float16" if precision == "half" else precision
        if precision not in PRECISIONS:
            raise unknown("precision", precision, [*PRECISIONS, "half"])
        loaded = weights if isinstance(weights, sources.Weights) else sources.load(str(weights))
        super().__init__(**{"name": "vgg16", "dtype": "float32", "trainable": False, **options})
        self.precision = precision
        self.about = loaded.about
        self._origin = uuid4().hex

        def held(values: np.ndarray) -> keras.Variable:
            variable = self.add_weight(
                shape=values.shape, initializer="zeros", trainable=self.trainable
            )
            variable.assign(np.ascontiguousarray(values))
            return variable

        self.kernels = [held(kernel) for kernel, _ in loaded.convolutions]
        self.biases = [held(bias) for _, bias in loaded.convolutions]
        self.built = True

    def call(
        self,
        pixels: Any,
        shift: Any = None,
        divisor: Any = None,
        size: int | None = None,
        pool: int = 1,
        blocks: list[Layers] | None = None,
    ) -> Any:
        """`shift` and `divisor`, `[batch, channels]`, replace the weights' own preprocessing.

        `blocks`, from `blocks_for`, make each of many batches quicker.
        """
        x = fitted(_with_channels(ops.cast(pixels, "float32")), size)
        if shift is None:
            x = (x - np.float32(self.about["mean"])) / np.float32(self.about["std"])
        else:
            x = (x - shift[:, None, None]) / divisor[:, None, None] * np.ones(3, np.float32)

        x = ops.cast(x, PRECISIONS[self.precision])
        for layers in blocks or self._blocks():
            x = block(x, layers)
        x = ops.cast(x, "float32")
        if (*x.shape[1:3], pool) != (1, 1, 1):
            down, across = (averaging(side, pool) for side in ops.shape(x)[1:3])
            x = ops.einsum("nhwc,hi,wj->ncij", x, down, across)  # Channels first, as torchvision.
        return ops.reshape(x, (-1, self.feature_count(pool)))

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """As Keras's. On a CPU, a large array takes the quicker way of `embed`."""
        if isinstance(x, np.ndarray) and type(self) is VGG16:
            x = _with_channels(x)  # Keras forgets the rank once it has seen two.
            if steps is None and not callbacks and is_worth_starting(x):
                return features_of(self, x, batch_size, 1 if verbose == "auto" else verbose)
        return super().predict(x, batch_size, verbose, steps, callbacks)

    def feature_count(self, pool: int) -> int:
        return self.biases[-1].shape[0] * pool**2

    def blocks_for(self, height: int, width: int, on_cpu: bool) -> list[Layers]:
        """The weights in their quickest forms. Making those takes longer than a small batch."""
        in_float32 = PRECISIONS[self.precision] == "float32"
        return [
            prepared(layers, height >> halvings, width >> halvings, on_cpu and in_float32)
            for halvings, layers in enumerate(self._blocks())
        ]

    def _blocks(self) -> list[Layers]:
        dtype, pairs = PRECISIONS[self.precision], zip(self.kernels, self.biases)
        layers = [(ops.cast(kernel, dtype), ops.cast(bias, dtype)) for kernel, bias in pairs]
        return [layers[start:end] for start, end in pairwise(_BLOCK_BOUNDS)]

    def get_config(self) -> dict[str, Any]:
        widths = [bias.shape[0] for bias in self.biases]
        _described[self._origin] = self
        return {
            "about": dict(self.about),
            "widths": widths,
            "precision": self.precision,
            "name": self.name,
            "trainable": bool(self.trainable_weights),
            "origin": self._origin,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> VGG16:
        """A clone takes its original's weights. A saved model brings its own, with no download."""
        if original := _described.get(config.get("origin", "")):
            pairs = zip(original.kernels, original.biases)
            layers = [(kernel.numpy(), bias.numpy()) for kernel, bias in pairs]
        else:  # If none are loaded, NaN shows it.
            layers = [
                (np.zeros((3, 3, *pair), np.float32), np.full(pair[1], np.nan, np.float32))
                for pair in pairwise([3, *config["widths"]])
            ]
        options = {"name": config["name"], "trainable": config.get("trainable", False)}
        return cls(sources.Weights(config["about"], layers), config["precision"], **options)


def _with_channels(pixels: Any) -> Any:
    # Three axes that end in channels are one image, and no batch of grey ones.
    x = pixels[..., None] if len(pixels.shape) == 3 and pixels.shape[-1] not in (1, 3) else pixels
    if len(x.shape) != 4 or x.shape[-1] not in (1, 3, None):
        raise FedtfError(f"VGG16 takes a batch of grey or RGB images, not {pixels.shape}.")
    return x
