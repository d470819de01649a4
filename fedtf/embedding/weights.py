"""Finds VGG16's weights, and brings every format to one: RGB in, kernels as Keras has them."""

import hashlib
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.records.listing import in_natural_order

DEFAULT = "timm/vgg16.tv_in1k"
WIDTHS = (64, 64, 128, 128, 256, 256, 256, 512, 512, 512, 512, 512, 512)

# What each was trained with, for RGB pixels from 0 to 255.
_TORCHVISION = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
_CAFFE = {"mean": (123.68, 116.779, 103.939), "std": (1.0, 1.0, 1.0)}
_KERAS_FILE = "vgg16_weights_tf_dim_ordering_tf_kernels_notop.h5"
_KERAS_URL = f"https://storage.googleapis.com/tensorflow/keras-applications/vgg16/{_KERAS_FILE}"
_BATCH_NORM_EPSILON = 1e-5

Convolutions = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Weights:
    # For the manifest: `weights` (the name), `sha256`, and the pixels' `mean` and `std`.
    about: dict[str, Any]
    convolutions: Convolutions


def load(name: str) -> Weights:
    """`name` is a Hugging Face repository, "imagenet" for Keras's own, "random", or a file."""
    if name == "random":
        rng = np.random.default_rng(0)
        shapes = [(3, 3, *pair) for pair in pairwise((3, *WIDTHS))]
        drawn = [rng.standard_normal(s, np.float32) * (2 / 9 / s[2]) ** 0.5 for s in shapes]
        convolutions = [(kernel, np.zeros(kernel.shape[3], np.float32)) for kernel in drawn]
        return Weights({"weights": name, "sha256": None, **_TORCHVISION}, convolutions)
    local = Path(name).expanduser()
    path = local if local.is_file() else _download(name)
    with path.open("rb") as file:
        is_hdf5 = file.read(4) == b"\x89HDF"
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    try:
        convolutions = _from_keras(path) if is_hdf5 else _from_torchvision(path)
        widths = [3, *(len(bias) for _, bias in convolutions)]
        expected = [(3, 3, *pair) for pair in pairwise(widths)]
        if len(convolutions) != len(WIDTHS) or [k.shape for k, _ in convolutions] != expected:
            raise ValueError(f"it has {len(convolutions)} convolutions, or ones of other shapes")
    except Exception as error:  # h5py and safetensors each have kinds of their own.
        raise FedtfError(
            f"{path} does not hold VGG16's weights ({error}). Give torchvision's as .safetensors "
            "or Keras's as .h5. A .pth file is a pickle, which can run code, so it is not read."
        ) from None
    shown = local.name if local.is_file() else name
    about = {"weights": shown, "sha256": sha256, **(_CAFFE if is_hdf5 else _TORCHVISION)}
    return Weights(about, convolutions)


def _download(name: str) -> Path:
    is_file_name = re.search(r"\.(h5|safetensors|pth?|bin|npz|keras)$", name)
    if name != "imagenet" and (is_file_name or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)):
        raise FedtfError(
            f"There is no file {name!r}. Weights are a file, {DEFAULT}, timm/vgg16_bn.tv_in1k, "
            "imagenet or random."
        )
    try:
        if name == "imagenet":
            import keras

            md5 = "6d6bbae143d832006294945121d1f1fc"
            found = keras.utils.get_file(
                _KERAS_FILE, _KERAS_URL, file_hash=md5, cache_subdir="models"
            )
        else:
            import huggingface_hub

            found = huggingface_hub.hf_hub_download(name, "model.safetensors")
    except Exception as error:  # Keras raises a bare Exception.
        on_hub = f"https://huggingface.co/{name}/resolve/main/model.safetensors"
        url = _KERAS_URL if name == "imagenet" else on_hub
        raise FedtfError(
            f"Could not download the weights {name} ({type(error).__name__}). Fetch {url} and pass "
            "the file as --weights FILE, or as VGG16(weights=FILE)."
        ) from None
    return Path(found)


def _from_torchvision(path: Path) -> Convolutions:
    """Batch normalisation, where it follows a convolution, is folded into it."""
    from safetensors import safe_open

    convolutions: Convolutions = []
    with safe_open(path, "np") as file:
        names = set(file.keys())

        def tensor(layer: int, part: str) -> np.ndarray:
            return np.asarray(file.get_tensor(f"features.{layer}.{part}"), np.float32)

        for layer in range(len(names) + 20):
            if f"features.{layer}.running_mean" in names:
                kernel, bias = convolutions.pop()
                deviation = np.sqrt(tensor(layer, "running_var") + _BATCH_NORM_EPSILON)
                gain = tensor(layer, "weight") / deviation
                bias = (bias - tensor(layer, "running_mean")) * gain + tensor(layer, "bias")
                convolutions.append((kernel * gain, bias))
            elif f"features.{layer}.weight" in names:
                kernel = tensor(layer, "weight").transpose(2, 3, 1, 0)
                convolutions.append((kernel, tensor(layer, "bias")))
    return convolutions


def _from_keras(path: Path) -> Convolutions:
    """From the published file, or one that `save_weights` wrote."""
    import h5py

    arrays = {}
    with h5py.File(path) as file:
        file.visititems(
            lambda name, item: (
                arrays.update({name: np.asarray(item, np.float32)})
                if isinstance(item, h5py.Dataset) and "conv" in name
                else None
            )
        )
    ordered = [arrays[name] for name in in_natural_order(arrays)]
    kernels, biases = ([a for a in ordered if a.ndim == rank] for rank in (4, 1))
    kernels[0] = kernels[0][:, :, ::-1]  # Trained on BGR.
    return list(zip(kernels, biases, strict=True))
