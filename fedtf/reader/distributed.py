"""Mends two things that `tf.distribute` does to datasets with no graph rewrites, such as ours.

Keras's `fit` and a user's own strategy do them too, so TensorFlow is mended in place.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.dataset_ops import UnaryUnchangedStructureDataset
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator
from tensorflow.python.distribute import input_ops

from fedtf.memory import keep_freed_blocks


@functools.cache
def mend_distribution() -> None:
    OwnedMultiDeviceIterator.__init__ = _anchoring(OwnedMultiDeviceIterator.__init__)
    input_ops.auto_shard_dataset = _only_among_several(input_ops.auto_shard_dataset)


def _anchoring(start: Callable[..., None]) -> Callable[..., None]:
    def mended(iterator: Any, dataset: Any = None, *arguments: Any, **options: Any) -> None:
        if _has_no_rewrites(dataset):
            dataset = _Anchored(dataset, dataset._variant_tensor)
        start(iterator, dataset, *arguments, **options)
        keep_freed_blocks()  # The first such iterator undoes that.

    return mended


class _Anchored(UnaryUnchangedStructureDataset):
    """The iterator ends a dataset with options, and frees them while its thread may still read.

    That is a segmentation fault. A `take` after them lives for as long as it is read.
    """

    def with_options(self, *arguments: Any) -> tf.data.Dataset:
        return super().with_options(*arguments).take(-1)


def _only_among_several(shard: Callable[..., Any]) -> Callable[..., Any]:
    """Sharding for one worker drops no row, and copies the whole cache."""

    def mended(dataset: Any, num_shards: int, *arguments: Any, **options: Any) -> Any:
        if num_shards == 1 and _has_no_rewrites(dataset):
            return dataset
        return shard(dataset, num_shards, *arguments, **options)

    return mended


def _has_no_rewrites(dataset: Any) -> bool:
    if not isinstance(dataset, tf.data.Dataset):
        return False
    return dataset.options().experimental_optimization.apply_default_optimizations is False
