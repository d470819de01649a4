"""The binary image formats: idx, CIFAR's batches, and SVHN's MATLAB files."""

import io
import math
import pickle
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.base import Block, row_places, rows_per_block
from fedtf.pipelines.sources.files import SourceFile

CIFAR_SHAPE = (32, 32, 3)
_CIFAR_BYTES = math.prod(CIFAR_SHAPE)


def read_idx(images: SourceFile, labels: SourceFile, _: int) -> Iterator[Block]:
    with images.open() as pixels, labels.open() as classes:
        with images.naming_damage():
            count, *shape = _idx_header(images, pixels, 3)
        if shape != [28, 28]:
            raise FedtfError(f"{images}: expected images of 28×28, found {shape[0]}×{shape[1]}.")
        (label_count,) = _idx_header(labels, classes, 1)
        first, step = 0, rows_per_block(28 * 28)
        while first < count:
            rows = min(step, count - first)
            with images.naming_damage():
                x = _rows(images, pixels, first, rows, 28 * 28, count).reshape(-1, 28, 28, 1)
            if label_count != count:
                raise FedtfError(f"{images} has {count:,} rows, and {labels} {label_count:,}.")
            y = _rows(labels, classes, first, rows, 1, count)[:, 0]
            yield Block(x, y, row_places(labels, first))
            first += rows
        for file, stream in ((images, pixels), (labels, classes)):
            with file.naming_damage():
                if stream.read(1):
                    raise FedtfError(f"{file} goes on after the {count:,} rows of its header.")


def _idx_header(file: SourceFile, stream: IO[bytes], dimensions: int) -> tuple[int, ...]:
    header = stream.read(4 + 4 * dimensions)
    if header[:4] != bytes([0, 0, 8, dimensions]) or len(header) < 4 + 4 * dimensions:
        kind = "images" if dimensions == 3 else "labels"
        raise FedtfError(f"{file}, byte 0: this is not an idx file of {kind}.")
    return struct.unpack(f">{dimensions}I", header[4:])


def _rows(
    file: SourceFile, stream: IO[bytes], first: int, rows: int, width: int, claimed: int
) -> np.ndarray:
    content = stream.read(rows * width)
    if len(content) < rows * width:
        raise FedtfError(
            f"{file} ends at row {first + len(content) // width:,}, and its header claims "
            f"{claimed:,} rows. Is the download complete?"
        )
    return np.frombuffer(content, np.uint8).reshape(rows, width)


def read_cifar_binary(file: SourceFile, labels: int, label: int, _: int) -> Iterator[Block]:
    """A row is `labels` bytes, of which we want the one at `label`, and then three planes."""
    width, first = labels + _CIFAR_BYTES, 0
    with file.open() as stream:
        while content := stream.read(rows_per_block(width) * width):
            if len(content) % width:
                raise FedtfError(
                    f"{file} ends inside row {first + len(content) // width:,}. "
                    "Is the download complete?"
                )
            rows = np.frombuffer(content, np.uint8).reshape(-1, width)
            yield Block(_interleaved(rows[:, labels:]), rows[:, label], row_places(file, first))
            first += len(rows)
    if not first:
        raise FedtfError(f"{file} is empty. Is the download complete?")


def read_cifar_pickle(file: SourceFile, label_key: str, _: int) -> Iterator[Block]:
    batch = unpickle(file)
    try:
        planes = np.frombuffer(batch["data"].content, np.uint8).reshape(-1, _CIFAR_BYTES)
        labels = np.array(batch[label_key], np.int64).reshape(len(planes))
    except KeyError, AttributeError, TypeError, ValueError:
        raise FedtfError(f"{file} is not a CIFAR batch, with `data` and `{label_key}`.") from None
    step = rows_per_block(_CIFAR_BYTES)
    for first in range(0, len(planes), step):
        rows = slice(first, first + step)
        yield Block(_interleaved(planes[rows]), labels[rows], row_places(file, first))


def _interleaved(planes: np.ndarray) -> np.ndarray:
    # Three strided copies are several times faster than one transposition.
    return np.stack(np.split(planes, 3, axis=1), axis=-1).reshape(-1, *CIFAR_SHAPE)


class _Inert:
    """Stands in for NumPy's classes in a pickle, and only keeps the bytes that it is given."""

    def __init__(self, *arguments: object) -> None:
        self.__setstate__(arguments[:1])

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.content = state[-1] if state else None


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text.encode("latin-1")
        array_parts = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in array_parts:
            return _Inert
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and we run no code")


def unpickle(file: SourceFile) -> dict[str, Any]:
    """A pickled dict of lists and arrays, read without calling anything that it names."""
    with file.open() as stream:
        try:
            found = _DataOnly(stream, encoding="bytes").load()
            return {as_text(key): value for key, value in found.items()}
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise FedtfError(f"{file} is not a CIFAR batch: {error}.") from None


def as_text(name: bytes | str) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def read_svhn(file: SourceFile, _: int) -> Iterator[Block]:
    from scipy.io import loadmat

    with file.open() as stream:
        content = io.BytesIO(stream.read())
    try:
        found = loadmat(content, variable_names=["X", "y"])
        x, y = found["X"].reshape(*CIFAR_SHAPE, -1), found["y"].ravel()
        if x.dtype != np.uint8 or len(y) != x.shape[-1]:
            raise ValueError("X and y do not match")
    except Exception as error:  # SciPy has many kinds of error for a cut file.
        raise FedtfError(
            f"{file} is not SVHN's cropped digits ({error}). Is the download complete?"
        ) from None
    step = rows_per_block(_CIFAR_BYTES)
    for first in range(0, len(y), step):
        images, labels = np.moveaxis(x[..., first : first + step], -1, 0), y[first : first + step]
        yield Block(images, np.where(labels == 10, 0, labels), row_places(file, first))
