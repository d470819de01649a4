"""Makes `tf.data` quick for our purpose. The reader's use of its private classes is here."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, interleave_op, iterator_ops, structured_function
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops

from fedtf.ops.calls import packed, without_debugging
from fedtf.reader.distributed import mend_distribution

ENDLESS = 2**62
_as_written = tf.autograph.experimental.do_not_convert


def inline_map(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """`map` on the calling thread. Handing small ops to a pool costs more than they do."""
    return _InlineMap(dataset, function)


def _on_one_device(function: Callable[..., Any], dataset: tf.data.Dataset) -> Any:
    """Marked so, a function of the dataset's elements is not optimised by each new iterator."""
    return structured_function.StructuredFunctionWrapper(
        _as_written(function),
        "on_one_device",
        dataset=dataset,
        defun_kwargs={"experimental_ints_on_device": True},
    )


def for_each_iterator(make: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    """`make()` as each iterator starts: sooner than by `flat_map`, but loops in it run serially."""
    once = tf.data.Dataset.range(1)
    wrapped = _on_one_device(lambda _: make(), once)
    specs = wrapped.output_structure.element_spec
    variant = gen_dataset_ops.flat_map_dataset(
        tf.data.experimental.to_variant(once),
        wrapped.function.captured_inputs,
        f=wrapped.function,
        **_outputs(specs),
    )
    return tf.data.experimental.from_variant(variant, specs)


def _outputs(specs: Any) -> dict[str, list[Any]]:
    flat = tf.nest.flatten(specs)
    return {
        "output_types": [spec.dtype for spec in flat],
        "output_shapes": [spec.shape for spec in flat],
    }


class _InlineMap(dataset_ops.UnaryDataset):
    def __init__(self, dataset: tf.data.Dataset, function: Callable[..., Any]) -> None:
        self._function = _on_one_device(function, dataset)
        traced = self._function.function
        mapped = gen_dataset_ops.map_dataset(
            dataset._variant_tensor,
            traced.captured_inputs,
            f=traced,
            use_inter_op_parallelism=False,
            preserve_cardinality=True,
            **self._flat_structure,
        )
        super().__init__(dataset, mapped)

    def _functions(self) -> list[Any]:
        return [self._function]

    @property
    def element_spec(self) -> Any:
        return self._function.output_structure


def flat_map(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """Rows are loaded inside `function`. As an element they would be saved in checkpoints."""
    return dataset.flat_map(_as_written(function))


def one_ahead(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """`flat_map`, which starts the next dataset while one is read, and never a third."""

    def deferred(element: tf.Tensor) -> tf.data.Dataset:
        """The op holds a lock while it calls this, but not while it asks for the first element."""
        return flat_map(tf.data.Dataset.range(1), lambda _: function(element))

    return interleave_op._ParallelInterleaveDataset(
        dataset,
        _as_written(deferred),
        cycle_length=1,
        block_length=1,
        num_parallel_calls=1,
        buffer_output_elements=1,
        prefetch_input_elements=1,
        deterministic=True,
    )


def rebatched(dataset: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
    """`rebatch`, without the map that it adds, which each new iterator takes 2 ms to optimise."""
    specs = tf.nest.map_structure(
        lambda spec: tf.TensorSpec([size if drop_remainder else None, *spec.shape[1:]], spec.dtype),
        dataset.element_spec,
    )
    variant = tf.raw_ops.RebatchDatasetV2(
        input_dataset=tf.data.experimental.to_variant(dataset),
        batch_sizes=size,
        drop_remainder=drop_remainder,
        **_outputs(specs),
    )
    return tf.data.experimental.from_variant(variant, specs)


def local_variable(value: tf.Tensor) -> tf.Tensor:
    """The handle of a variable that each run of the graph makes anew, and frees after use."""
    handle = tf.raw_ops.VarHandleOp(
        dtype=value.dtype, shape=None, shared_name=context.anonymous_name()
    )
    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=value)]):
        return tf.identity(handle)


def with_length(dataset: tf.data.Dataset, length: Any) -> tf.data.Dataset:
    """The dataset, with a cardinality that TensorFlow could not work out."""
    return dataset.apply(tf.data.experimental.assert_cardinality(length))


def build(builder: Callable[..., tf.data.Dataset], constants: Hashable, *tensors: Any) -> Any:
    """`builder(constants, *tensors)`, traced once for all views that share the constants."""
    specs = tuple(
        None if t is None else tf.TensorSpec([None] * min(t.shape.rank, 1) + t.shape[1:], t.dtype)
        for t in tf.nest.flatten(tensors)
    )
    structure = _Structure(tf.nest.map_structure(lambda _: None, tensors))
    function = _traced(builder, constants, structure, specs)
    return function(*(tensor for tensor in tf.nest.flatten(tensors) if tensor is not None))


class _Structure:
    """A nest's shape, as a key."""

    def __init__(self, nest: Any) -> None:
        self.nest, self._text = nest, repr(nest)

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Structure) and self._text == other._text


@functools.lru_cache(maxsize=256)
@without_debugging()
def _traced(builder: Any, constants: Hashable, structure: _Structure, specs: Any) -> Any:
    def bound(*present: tf.Tensor) -> tf.data.Dataset:
        given = iter(present)
        flat = [None if spec is None else next(given) for spec in specs]
        return builder(constants, *tf.nest.pack_sequence_as(structure.nest, flat))

    return tf.function(bound, autograph=False).get_concrete_function(
        *(spec for spec in specs if spec is not None)
    )


def finished(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The dataset as users get it."""
    mend_distribution()
    options = tf.data.Options()
    # There is nothing here to tune or rewrite, and trying to would copy the cache.
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    # Reading a file counts as state, but the checksums see to it that the files do not change.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    return _Quick(dataset.with_options(options))


def _staying_quick(method: Callable[..., tf.data.Dataset]) -> Any:
    @functools.wraps(method)
    def transformed(*arguments: Any, **options: Any) -> tf.data.Dataset:
        dataset = method(*arguments, **options)
        is_dense = all(type(s) is tf.TensorSpec for s in tf.nest.flatten(dataset.element_spec))
        return _Quick(dataset) if is_dense else dataset

    return transformed


class _Quick(dataset_ops.UnaryUnchangedStructureDataset):
    """A dataset with a quicker iterator, which those that a user makes from it keep."""

    cache = _staying_quick(tf.data.Dataset.cache)
    enumerate = _staying_quick(tf.data.Dataset.enumerate)
    filter = _staying_quick(tf.data.Dataset.filter)
    map = _staying_quick(tf.data.Dataset.map)
    prefetch = _staying_quick(tf.data.Dataset.prefetch)
    repeat = _staying_quick(tf.data.Dataset.repeat)
    skip = _staying_quick(tf.data.Dataset.skip)
    take = _staying_quick(tf.data.Dataset.take)

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset, dataset._variant_tensor)

    def __iter__(self) -> Any:
        if not tf.executing_eagerly() or not tf.config.experimental.get_synchronous_execution():
            return super().__iter__()
        with tf.device(self._variant_tensor.device):
            return _QuickIterator(self)


class _QuickIterator(iterator_ops.OwnedIterator):
    """The stock iterator spends 0.1 ms on each element, mostly to pack tensors into a tuple."""

    @functools.cached_property
    def _outputs(self) -> tuple[list[int], list[None]]:
        """Types and shapes, in the form that the op takes soonest."""
        types = [dtype.as_datatype_enum for dtype in self._flat_output_types]
        return types, [None] * len(types)

    def __next__(self) -> Any:
        if not tf.executing_eagerly():
            return super().__next__()
        try:
            flat = gen_dataset_ops.iterator_get_next(self._iterator_resource, *self._outputs)
        except tf.errors.OutOfRangeError:
            raise StopIteration from None
        return packed(self._element_spec, iter(flat))
