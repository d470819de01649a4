"""An array from Python as workers reach it: in place, or as a file of its raw rows."""

import hashlib
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

import numpy as np

from fedtf.pipelines.sources.base import rows_per_block
from fedtf.pipelines.sources.files import Files

# Less than a file's, since the checksum is most of the work of scanning an array.
_DIGEST_BYTES = 32 * 2**20
# About as many as another core can hash while Beam builds the job.
_EARLY_STRETCHES = 3
_lent: WeakValueDictionary[int, Lent] = WeakValueDictionary()


class Given:
    """It stands in the recipe as a file does, with the same checksum however it is reached."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        self.name = self.basename = name
        self.dtype, self.size = array.dtype, array.nbytes
        self.rows, *self.shape = array.shape
        self.row_bytes = math.prod(self.shape) * array.itemsize
        self._stretch_rows = max(1, _DIGEST_BYTES // max(self.row_bytes, 1))
        self.stretches = max(1, -(-self.rows // self._stretch_rows))

    def between(self, start: int, stop: int) -> np.ndarray:
        raise NotImplementedError

    def digest(self, stretch: int) -> str:
        digest, start = hashlib.sha256(), stretch * self._stretch_rows
        for content in self._raw(self.between(start, start + self._stretch_rows)):
            digest.update(content)
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        """Its owner is waiting for the job."""

    def _raw(self, rows: np.ndarray) -> Iterator[memoryview]:
        """A block at a time, since strided rows are copied."""
        step = rows_per_block(self.row_bytes)
        for first in range(0, len(rows), step):
            yield rows[first : first + step].ravel().view(np.uint8).data


class Lent(Given):
    """For workers that are threads of this process. It is pickled as a reference."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        super().__init__(name, array)
        self._array = array
        _lent[id(self)] = self
        pool, early = ThreadPoolExecutor(1), range(min(self.stretches, _EARLY_STRETCHES))
        self._early = [pool.submit(Given.digest, self, stretch) for stretch in early]
        pool.shutdown(wait=False)

    def __reduce__(self) -> tuple[object, ...]:
        return _lent_as, (id(self),)

    def between(self, start: int, stop: int) -> np.ndarray:
        return self._array[start:stop]

    def digest(self, stretch: int) -> str:
        is_early = stretch < len(self._early)
        return self._early[stretch].result() if is_early else super().digest(stretch)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Flat rows."""
        # NumPy's `take` is the quicker, but it would first copy all of a strided array.
        is_plain = self._array.flags.c_contiguous and self._array.flags.aligned
        picked = self._array.take(rows, 0) if is_plain else self._array[rows]
        return np.ascontiguousarray(picked).reshape(len(rows), math.prod(self.shape))


class Saved(Given):
    def __init__(self, name: str, array: np.ndarray, files: Files) -> None:
        super().__init__(name, array)
        self._file = files.create(name, lambda file: list(map(file.write, self._raw(array))))

    def between(self, start: int, stop: int) -> np.ndarray:
        rows = min(stop, self.rows) - start
        with self._file.open_raw() as raw:
            raw.seek(start * self.row_bytes)
            return np.ndarray((rows, *self.shape), self.dtype, raw.read(rows * self.row_bytes))


def _lent_as(key: int) -> Lent:
    return _lent[key]
