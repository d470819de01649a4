"""Reads the usual features of TFDS's files without TensorFlow, whose import would take longest."""

from collections.abc import Iterator
from itertools import batched
from typing import Any

import imagecodecs
import numpy as np

from fedtf.errors import FedtfError
from fedtf.quiet import import_quietly
from fedtf.records import example, storage
from fedtf.records.stream import RecordFile

_USUAL = ("ClassLabel", "Image", "Scalar", "Tensor", "Text")


def can_read(info: Any, keys: list[str]) -> bool:
    import tensorflow_datasets as tfds

    usual = [getattr(tfds.features, name) for name in _USUAL]
    is_tfrecord = info.file_format in (None, tfds.core.FileFormat.TFRECORD)
    return is_tfrecord and all(type(info.features[key]) in usual for key in keys)


def batches(
    file: str, length: int, features: dict[str, Any], size: int
) -> Iterator[dict[str, np.ndarray]]:
    for batch in batched(_rows(file, length, list(features)), size, strict=False):
        columns = zip(features.items(), zip(*batch))
        yield {key: _decoded(feature, column) for (key, feature), column in columns}


def _rows(file: str, length: int, keys: list[str]) -> Iterator[tuple[bytes, ...]]:
    count = 0
    for payloads in RecordFile(storage.as_path(file)).batches():
        found = example.by_feature(payloads) or {}
        columns = [found.get(key.encode(), []) for key in keys]
        if any(len(column) != len(payloads) for column in columns):
            raise FedtfError(f"{file} has records without {' and '.join(keys)}. Prepare it again.")
        count += len(payloads)
        yield from zip(*columns)
    if count != length:
        raise FedtfError(
            f"{file} has {count:,} rows, and should have {length:,}. Prepare it again."
        )


def _decoded(feature: Any, serialised: tuple[bytes, ...]) -> np.ndarray:
    kind, values = example.content(example.merged(serialised))
    if kind != "bytes":
        array = np.array(values).astype(feature.np_dtype)
    elif np.dtype(feature.np_dtype).kind not in "biuf":
        array = np.array(values[:], object)
    elif type(feature).__name__ == "Image":
        array = np.frombuffer(b"".join(_pixels(feature, one) for one in values), feature.np_dtype)
    else:
        array = np.array([feature.decode_example_np(one) for one in values], feature.np_dtype)
    return array.reshape(len(serialised), *feature.shape)


def _pixels(feature: Any, encoded: bytes) -> bytes:
    """Decoders agree on a PNG that needs no conversion. They round a JPEG differently."""
    if imagecodecs.png_check(encoded):
        image = np.atleast_3d(imagecodecs.png_decode(encoded))
        if (image.shape, image.dtype) == (feature.shape, feature.np_dtype):
            return image.tobytes()
    import_quietly("tensorflow")
    pixels: bytes = feature.decode_example(encoded).numpy().tobytes()
    return pixels
