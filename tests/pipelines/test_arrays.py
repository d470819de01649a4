import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from fedtf import FedtfError
from support import stored


@pytest.mark.parametrize(
    "dtype", ["uint8", "int16", "int64", "float16", "float32", ">f8", "bool", "uint32"]
)
def test_stock_tensorflow_and_tfds_read_the_sources_values(convert, dtype):
    x = np.asfortranarray(np.random.default_rng(0).uniform(0, 3, (41, 3, 2)).astype(dtype))
    y = np.arange(41) % 3 if dtype != "float32" else np.arange(41) + 0.1
    out = convert({"train": (x, y), "test": (x[:5], y[:5])}, clients=4)
    label = tf.io.FixedLenFeature([], tf.float32 if dtype == "float32" else tf.int64)
    spec = {
        "data": tf.io.FixedLenFeature([], tf.string),
        "row": tf.io.FixedLenFeature([], tf.int64),
        "label": label,
    }
    records = tf.data.TFRecordDataset(list(map(str, out.path.glob("arrays-train.tfrecord-*"))))
    parsed = [tf.io.parse_single_example(record, spec) for record in records]
    for row in parsed:
        row["data"] = tf.reshape(tf.io.decode_raw(row["data"], stored(out).schema.dtype), (3, 2))
    for rows in (parsed, list(tfds.builder_from_directory(out.path).as_dataset(split="train"))):
        rows.sort(key=lambda row: int(row["row"]))
        np.testing.assert_array_equal([row["data"] for row in rows], x)
        np.testing.assert_array_equal([row["label"] for row in rows], np.float32(y))


def test_an_npz_may_name_its_arrays_in_the_usual_ways_and_carry_owners(convert, file, small_blocks):
    x, y, path = np.arange(90).reshape(30, 3), np.arange(30) % 2, file("a.npz", b"")
    np.savez_compressed(
        path, train_images=x, train_labels=y[:, None], val_images=x[:3], val_labels=y[:3]
    )
    assert stored(convert("npz", source=path), "validation").x.tolist() == x[:3].tolist()
    np.savez(path, X=x, y=y, site=np.array(["b", "a", "a"] * 10))
    found = stored(convert("npz", source=path, partition="column:name=site"))
    assert (found.x.tolist(), found.clients.tolist()) == (x.tolist(), [1, 0, 0] * 10)
    np.savez(path, x=np.array([{}], object), y=[1])
    with pytest.raises(FedtfError, match="pickled"):
        convert("npz", source=path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"train": (np.ones((3, 2)), [0, 1])}, "one value for each of 3 rows"),
        ({"train": (np.ones((2, 2)), np.eye(2))}, "argmax"),
        ({"train": ([[1.0], [np.nan]], [0, 1])}, "row 1: column '0' is missing"),
        ({"train": ([["a"]], [0])}, "real numbers"),
        ({"train": (np.uint64([[2**63]]), [0])}, "cannot hold"),
        ({"train": ([[1]], [0]), "test": ([[1, 2]], [0])}, "shape"),
        ({"train": ([[1]], [0]), "dev": ([[1]], [0])}, "Choose from: train, validation, test"),
        ({"train": (np.ones((0, 2)), [])}, "no rows"),
    ],
)
def test_bad_arrays_say_why(convert, arrays, message):
    with pytest.raises(FedtfError, match=message):
        convert(arrays)
