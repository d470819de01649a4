"""Mends TensorFlow's distributed iterator, for datasets that it does not rewrite, such as ours.

Keras's `fit` and a user's own `strategy` make that iterator, so it is mended in place.
"""

import functools
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.dataset_ops import UnaryUnchangedStructureDataset
from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator

from fedtf.memory import keep_freed_blocks


class _Anchored(UnaryUnchangedStructureDataset):
    """The iterator ends the dataset with options, and frees them while its thread may still read.

    That is a segmentation fault. A `take` after them lives for as long as it is read.
    """

    def with_options(self, *arguments: Any) -> tf.data.Dataset:
        return super().with_options(*arguments).take(-1)


@functools.cache
def mend_iterator() -> None:
    start = OwnedMultiDeviceIterator.__init__

    @functools.wraps(start)
    def mended(self: Any, dataset: Any = None, *arguments: Any, **options: Any) -> None:
        if dataset is not None and _is_not_rewritten(dataset):
            dataset = _Anchored(dataset, dataset._variant_tensor)
        start(self, dataset, *arguments, **options)
        keep_freed_blocks()  # The first of these iterators undoes that.

    OwnedMultiDeviceIterator.__init__ = mended


def _is_not_rewritten(dataset: tf.data.Dataset) -> bool:
    return dataset.options().experimental_optimization.apply_default_optimizations is False
