"""Checks that a strategy's workers hold the same rows, of which each will read only its part."""

import zlib

import tensorflow as tf

from fedtf.errors import FedtfError
from fedtf.reader.supply import Supply
from fedtf.reader.view import View


def check_alike_on_all_workers(
    strategy: tf.distribute.Strategy, supply: Supply, view: View
) -> None:
    """Not by the files' checksums: each worker may have embedded its own copy."""
    # As a graph is traced, the other workers may not be there to answer.
    is_shared = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if not (is_shared and tf.executing_eagerly()):
        return
    mark = zlib.crc32(supply.split.label_counts.tobytes(), supply.key(view, 0, "workers") % 2**32)
    marks = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant(mark, tf.int64)
    )
    if int(strategy.reduce("SUM", marks, None)) != mark * strategy.num_replicas_in_sync:
        raise FedtfError(
            "distribute shares one view out, and these workers hold different ones. To give each "
            "all its own rows, use strategy.distribute_datasets_from_function(lambda _: "
            "view.stream(...))."
        )
