"""Runs a model on the best device, for batches of one shape. The backend's own calls are here."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from fedtf.embedding.vgg16 import VGG16, resized
from fedtf.errors import FedtfError
from fedtf.threads import ahead

# Pixels in a batch: enough to keep the device busy, in 2 GB of a GPU's memory.
_GPU_PIXELS, _CPU_PIXELS = 4096 * 32 * 32, 256 * 32 * 32


@dataclass(frozen=True)
class Engine:
    device: str
    launch: Callable[..., Any]
    size: int | None

    def batch_size(self, example: tuple[np.ndarray, ...], rows: int, wanted: int | None) -> int:
        """The largest batch that the device has room for, which it also compiles."""
        on_gpu = self.device != "CPU"
        pixels = int(np.prod(resized(example[0].shape[1:3], self.size)))
        size = min(rows, wanted or max(1, (_GPU_PIXELS if on_gpu else _CPU_PIXELS) // pixels))
        while on_gpu:
            try:
                next(self.run([tuple(part[:1] for part in example)], size))
                break
            except Exception as error:  # Each backend has its own kind for a full device.
                if size == 1 or "EXHAUSTED" not in f"{type(error).__name__} {error}".upper():
                    raise
                size //= 2
        return size

    def run(self, batches: Iterable[tuple[np.ndarray, ...]], size: int) -> Iterator[np.ndarray]:
        """Each batch's features. On a GPU, one batch is copied while another is computed."""

        def features(inputs: tuple[np.ndarray, ...]) -> np.ndarray:
            count = len(inputs[0])
            if count < size:  # So that there is one shape, and one compilation.
                inputs = tuple(np.resize(part, (size, *part.shape[1:])) for part in inputs)
            return np.asarray(self.launch(*inputs))[:count]

        return ahead(features, batches, 1 if self.device == "CPU" else 3)


def engine_for(model: VGG16, size: int | None, pool: int) -> AbstractContextManager[Engine]:
    """GPUs round float32 products to 10 bits unless told not to, so "float32" tells them."""
    start = {"tensorflow": _on_tensorflow, "jax": _on_jax}.get(keras.backend.backend())
    if start is None:
        raise FedtfError("Embedding needs KERAS_BACKEND=tensorflow or KERAS_BACKEND=jax.")
    return start(model, size, pool)


@contextmanager
def _on_tensorflow(model: VGG16, size: int | None, pool: int) -> Iterator[Engine]:
    import tensorflow as tf

    config, gpus = tf.config.experimental, tf.config.get_visible_devices("GPU")
    device = config.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else "CPU"

    # XLA makes convolutions many times slower on a CPU.
    @tf.function(jit_compile=bool(gpus), autograph=False)
    def launch(*inputs: Any) -> Any:
        return model(*inputs, size=size, pool=pool, on_cpu=not gpus)

    was_rounding = config.tensor_float_32_execution_enabled()
    config.enable_tensor_float_32_execution(model.precision != "float32")
    try:
        yield Engine(device, launch, size)
    finally:
        config.enable_tensor_float_32_execution(was_rounding)


@contextmanager
def _on_jax(model: VGG16, size: int | None, pool: int) -> Iterator[Engine]:
    import jax

    @jax.jit
    def forward(weights: list[Any], *inputs: Any) -> Any:
        with jax.default_matmul_precision("highest" if model.precision == "float32" else "default"):
            return model.stateless_call(
                [], weights, *inputs, size=size, pool=pool, on_cpu=name == "CPU"
            )[0]

    device, weights = jax.devices()[0], [part.value for part in model.non_trainable_variables]
    name = "CPU" if device.platform == "cpu" else device.device_kind
    yield Engine(name, lambda *inputs: forward(weights, *inputs), size)
