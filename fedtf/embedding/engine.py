"""Runs a model on the best device, for batches of one shape. The backend's own calls are here."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from fedtf.embedding.resizing import resized
from fedtf.embedding.winograd import Layers
from fedtf.errors import FedtfError
from fedtf.threads import ahead

if TYPE_CHECKING:
    from fedtf.embedding.vgg16 import VGG16

# Pixels in a batch: enough to keep the device busy, in 2 GB of a GPU's memory. On a CPU only oneDNN
# pools its memory. Under XLA a large batch gets fresh pages each time, which costs what it gains.
_GPU_PIXELS, _ONEDNN_PIXELS, _XLA_PIXELS = (images * 32 * 32 for images in (4096, 512, 64))
# With fewer in all, compiling takes longer than it saves.
_LEAST_PIXELS = 1000 * 32 * 32

Forward = Callable[..., Any]


@dataclass(frozen=True)
class Engine:
    device: str
    launch: Forward
    usual_size: int  # of a batch

    def batch_size(self, example: tuple[np.ndarray, ...], rows: int, wanted: int | None) -> int:
        """The largest batch that the device has room for, which it also compiles."""
        if self.device == "CPU":
            # An odd size keeps a product's rows out of each other's place in the cache. oneDNN
            # takes a hundred times as long over a batch of one.
            return max(2, min(rows, wanted or self.usual_size | 1))
        size = min(rows, wanted or self.usual_size)
        while True:
            try:
                next(self.run([tuple(part[:1] for part in example)], size))
                return size
            except Exception as error:  # Each backend has its own kind for a full device.
                if size == 1 or "EXHAUSTED" not in f"{type(error).__name__} {error}".upper():
                    raise
                size //= 2

    def run(self, batches: Iterable[tuple[np.ndarray, ...]], size: int) -> Iterator[np.ndarray]:
        """Each batch's features. On a GPU, one batch is copied while another is computed."""

        def features(inputs: tuple[np.ndarray, ...]) -> np.ndarray:
            count = len(inputs[0])
            if count < size:  # So that there is one shape, and one compilation.
                inputs = tuple(np.resize(part, (size, *part.shape[1:])) for part in inputs)
            return np.asarray(self.launch(*inputs))[:count]

        return ahead(features, batches, 1 if self.device == "CPU" else 3)

    def run_over(self, images: np.ndarray, size: int) -> Iterator[np.ndarray]:
        return self.run(((images[at : at + size],) for at in range(0, len(images), size)), size)


@contextmanager
def engine_for(model: VGG16, shape: Any, size: int | None, pool: int) -> Iterator[Engine]:
    """For images of `shape`."""
    backend = _BACKENDS.get(keras.backend.backend())
    if backend is None:
        raise FedtfError("Embedding needs KERAS_BACKEND=tensorflow or KERAS_BACKEND=jax.")

    def forward(blocks: list[Layers], *inputs: Any) -> Any:
        return model.call(*inputs, size=size, pool=pool, blocks=blocks)  # type: ignore[misc]

    # GPUs round float32 products to 10 bits unless told not to.
    with backend(forward, model.precision == "float32") as (device, compiled, cpu_pixels):
        height, width = resized(shape, size)
        blocks = model.blocks_for(height, width, device == "CPU")
        pixels = cpu_pixels if device == "CPU" else _GPU_PIXELS
        yield Engine(device, partial(compiled, blocks), max(1, pixels // (height * width)))


def is_worth_starting(images: np.ndarray) -> bool:
    """Whether `features_of` beats Keras's loop, which may spread over GPUs."""
    return (
        len(images) * math.prod(resized(images.shape[1:], None)) >= _LEAST_PIXELS
        and keras.backend.backend() in _BACKENDS
        and keras.distribution.list_devices() == ["cpu:0"]
    )


def features_of(model: VGG16, images: np.ndarray, most: int | None, verbose: int) -> np.ndarray:
    """In batches that leave little to pad. Their size is made odd, so it may pass `most` by one."""
    with engine_for(model, images.shape[1:], None, 1) as engine:
        batches = math.ceil(len(images) / min(most or math.inf, engine.usual_size))
        size = engine.batch_size((images,), len(images), math.ceil(len(images) / batches) | 1)
        bar, features = keras.utils.Progbar(math.ceil(len(images) / size), verbose=verbose), []
        for part in engine.run_over(images, size):
            features.append(part)
            bar.add(1)
    return np.concatenate(features)


@contextmanager
def _on_tensorflow(forward: Forward, is_exact: bool) -> Iterator[tuple[str, Forward, int]]:
    import tensorflow as tf

    from fedtf.ops.calls import has_onednn

    config, gpus = tf.config.experimental, tf.config.get_visible_devices("GPU")
    device = config.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else "CPU"
    was_rounding = config.tensor_float_32_execution_enabled()
    config.enable_tensor_float_32_execution(not is_exact)
    try:
        # On a CPU, XLA is slower than oneDNN's kernels, and quicker than TensorFlow's own.
        jit = bool(gpus) or not has_onednn()
        compiled = tf.function(forward, jit_compile=jit, autograph=False)
        yield device, compiled, _XLA_PIXELS if jit else _ONEDNN_PIXELS
    finally:
        config.enable_tensor_float_32_execution(was_rounding)


@contextmanager
def _on_jax(forward: Forward, is_exact: bool) -> Iterator[tuple[str, Forward, int]]:
    import jax

    # Set inside, since the setting is a thread's own.
    at_precision = jax.default_matmul_precision("highest" if is_exact else "default")
    device = jax.devices()[0]
    name = "CPU" if device.platform == "cpu" else device.device_kind
    yield name, jax.jit(at_precision(forward)), _XLA_PIXELS


_BACKENDS = {"tensorflow": _on_tensorflow, "jax": _on_jax}
