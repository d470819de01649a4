"""Hand-written `tf.data` on the same files, in the forms that are quickest."""

from itertools import pairwise

import tensorflow as tf

from fedtf.records.dataset import StoredDataset

AUTO = tf.data.AUTOTUNE


class Stock:
    def __init__(self, path, finish=None):
        """`finish` maps a batch of stored values to `x`."""
        stored = StoredDataset(path)
        self.folder, self._split = stored.folder, stored.split("train")
        self.schema, self.rows = stored.schema, self._split.info.rows
        self.files = [str(stored.folder / file.name) for file in self._split.info.files]
        self._finish = finish or (lambda values: tf.cast(values, tf.float32))

    def clients(self):
        """Each one's number of rows, and its files."""
        for start, stop in pairwise(self._split.client_starts.tolist()):
            yield stop - start, [self.files[n] for n in self._split.files_between(start, stop)]

    def parse(self, records):
        key = self.schema.values_key
        label = tf.float32 if self.schema.float_classes else tf.int64
        spec = {
            key: tf.io.FixedLenFeature([], tf.string),
            "label": tf.io.FixedLenFeature([], label),
        }
        parsed = tf.io.parse_example(records, spec)
        values = tf.io.decode_raw(parsed[key], self.schema.dtype)
        return tf.reshape(values, [-1] * records.shape.rank + [*self.schema.shape]), parsed["label"]

    def finish(self, values, labels):
        return self._finish(values), labels

    def whole(self, records):
        return self.finish(*self.parse(records))

    def streams(self, batch, files=None, rows=None):
        """The three places at which a pipeline can cache."""
        records = tf.data.TFRecordDataset(files or self.files)

        def batched(cached):
            return (
                cached.cache().shuffle(rows or self.rows).repeat().batch(batch, drop_remainder=True)
            )

        forms = {
            "stock, caching records": batched(records).map(self.whole, AUTO),
            "stock, caching values": batched(records.batch(1024).map(self.parse).unbatch()).map(
                self.finish, AUTO
            ),
            "stock, caching x": batched(records.batch(1024).map(self.whole).unbatch()),
        }
        return {name: form.prefetch(AUTO) for name, form in forms.items()}

    def per_row(self, batch):
        rows = tf.data.TFRecordDataset(self.files).repeat().map(self.whole, AUTO)
        return rows.shuffle(10_000).batch(batch).prefetch(AUTO)


def taking(steps, *datasets):
    """The work of taking `steps` more elements of each dataset, in a Python loop."""
    iterators = list(map(iter, datasets))

    def work():
        for _ in range(steps):
            for iterator in iterators:
                next(iterator)

    return work


def taking_in_graph(steps, dataset):
    iterator = iter(dataset)

    @tf.function
    def work():
        total = 0
        for _ in tf.range(steps):
            total += tf.cast(next(iterator)[1][0], tf.int32)
        return total

    return work
