import gc
import hashlib
import json
import weakref

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from apache_beam.runners.worker.statesampler import get_current_tracker
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.pipelines.job.runners import Runner
from support import contents, images, stored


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
    np.savez(path, X=x, y=y, site=np.array(["a", "A", "A"] * 10))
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
        ({"train": ([[1]], [{}])}, "y_train must be an array of rows"),
        ({"train": (np.longdouble([[1]]), [0])}, "Give float64"),
        ({"train": ([[1]], [1j])}, "real numbers or text"),
        ({"train": ([[1]], np.array(["nan"]))}, "--na missing"),
        ({"train": ([[1]], [1]), "test": ([[1]], ["1.0"])}, "numbers in one split and text"),
        ({"train": (1, 1)}, "x_train must be an array of rows"),
    ],
)
def test_bad_arrays_say_why(convert, arrays, message):
    with pytest.raises(FedtfError, match=message):
        convert(arrays)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.ma.masked_equal([[1], [-999], [3]], -999), [0, 1, 1]),
        ([[1], [2], [3]], np.ma.masked_equal([0, -999, 1], -999)),
        ([[1], [2], [3]], np.ma.masked_equal(["a", "-", "b"], "-")),
        ([[1], [2], [3]], ["a", np.nan, "b"]),
        ([[1], [2], [3]], np.array(["2024-01-01", "NaT", "2024-01-02"], "M8[D]")),
        ([[1], [2], [3]], np.array([b"a", b"", "é".encode()])),
    ],
)
def test_numpys_missing_values_are_missing(convert, x, y):
    with pytest.raises(FedtfError, match=r"row 1: .* is missing"):
        convert({"train": (x, y)})
    found = stored(convert({"train": (x, y)}, missing="drop"))
    assert (found.x.tolist(), found.y.tolist()) == ([[1], [3]], [0, 1])


class Frame(dict):
    """As much of a data frame as fedtf uses."""

    columns = property(list)

    def __array__(self, dtype=None, copy=None):
        return np.column_stack(list(self.values()))


def test_a_data_frames_identifiers_are_not_rounded_into_each_other(convert):
    frame = Frame(dose=np.array([0.5, 1e20]), site=2**60 + np.arange(2))
    with pytest.raises(FedtfError, match="'site' has whole numbers too large"):
        convert({"train": (frame, [0, 1])})
    frame["site"] = np.arange(2)
    assert stored(convert({"train": (frame, [0, 1])})).x.tolist() == [[0.5, 0], [1e20, 1]]


def test_a_label_left_among_a_data_frames_columns_is_refused(convert):
    frame = Frame(dose=np.array([0.5, 2]), sick=np.arange(2))
    with pytest.raises(FedtfError, match="'sick' is also a column"):
        convert({"train": (frame, Frame(sick=frame["sick"]))})
    # pandas also names a label after the column that it was computed from.
    assert stored(convert({"train": (frame, Frame(sick=1 - frame["sick"]))})).y.tolist() == [1, 0]


def test_a_label_with_no_name_is_found_among_the_columns_of_enough_rows(convert):
    frame = Frame(dose=np.arange(64) / 2, sick=np.arange(64) % 2)
    with pytest.raises(FedtfError, match="'sick' is also a column"):
        convert({"train": (frame, frame["sick"])})


def test_an_arrow_table_s_columns_are_named_by_their_names(convert):
    table, y = pa.table({"age": [30, 40], "pay": [1.5, 2.5]}), [0, 1]
    found = stored(convert({"train": (table, y), "test": (table[1:], y[1:])}))
    assert (found.schema.column_names, found.x.tolist()) == (("age", "pay"), [[30, 1.5], [40, 2.5]])


def test_images_scaled_in_only_one_split_are_refused(convert):
    x, y = images(4)
    with pytest.raises(FedtfError, match="uint8 in one split and floats in another"):
        convert({"train": (x / 255, y), "test": (x, y)})


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(
    shape=st.sampled_from([(), (1,), (5,), (3, 2)]),
    dtype=st.sampled_from(["uint8", "uint32", "float32", ">f8"]),
    options=st.sampled_from(
        [{"test": 0.2}, {"missing": "drop", "limit": 30}, {"missing": "mean", "dtype": "float32"}]
    ),
    order=st.sampled_from("CF"),
)
def test_arrays_used_in_place_give_the_bytes_of_a_mapped_file_and_stay_unchanged(
    convert, tmp_path, small_blocks, shape, dtype, options, order
):
    x = np.random.default_rng(0).uniform(0, 200, (120, *shape)).astype(dtype, order)[::2]
    if "missing" in options and x.dtype.kind == "f":
        x[[7, 41]] = np.nan
    before, y = x.copy(), np.array(["b", "a", "c"] * 20)
    np.save(tmp_path / "x.npy", x)
    outs = [
        convert({"train": (v[:50], y[:50]), "validation": (v[50:], y[50:])}, clients=3, **options)
        for v in (x, np.load(tmp_path / "x.npy", mmap_mode="r"))
    ]
    assert contents(outs[0].path) == contents(outs[1].path)
    np.testing.assert_array_equal(x, before)
    found = stored(outs[0])
    expected = x[found.rows].reshape(found.x.shape).astype(found.x.dtype)
    means = np.nanmean(np.float64(x[:50]), 0).ravel()
    np.testing.assert_allclose(found.x, np.where(np.isnan(expected), means, expected), rtol=1e-6)
    assert np.array(found.schema.class_names)[found.y].tolist() == y[found.rows].tolist()


def test_the_recipe_has_an_arrays_checksum_and_the_array_is_not_kept(convert):
    x = np.arange(12.0).reshape(4, 3).copy()
    expected, alive = hashlib.sha256(x.tobytes()).hexdigest(), weakref.ref(x)
    out = convert({"train": (x, [0, 1, 0, 1])})
    recipe = json.loads((out.path / "manifest.json").read_text())["recipe"]
    assert recipe["sources"][0] == {"name": "x_train", "bytes": 96, "sha256": [expected]}
    del x
    gc.collect()
    assert alive() is None


def test_an_array_of_many_stretches_has_each_ones_checksum(convert, monkeypatch):
    monkeypatch.setattr("fedtf.pipelines.sources.given._DIGEST_BYTES", 48)
    x = np.arange(36.0).reshape(12, 3)
    manifest = (convert({"train": (x, np.arange(12) % 2)}).path / "manifest.json").read_text()
    expected = [hashlib.sha256(stretch).hexdigest() for stretch in np.split(x, 6)]
    assert json.loads(manifest)["recipe"]["sources"][0]["sha256"] == expected


def test_a_local_step_does_not_wait_for_beams_profiler(convert):
    def partition(labels, clients, rng):
        return np.arange(len(labels)) % clients * (get_current_tracker() is None)

    out = convert({"train": (np.eye(4), [0, 1, 0, 1])}, clients=2, partition=partition)
    assert "2 clients" in repr(out)


def test_workers_in_other_processes_are_not_lent_arrays():
    assert Runner([]).in_process
    assert not Runner(["--direct_running_mode=multi_processing"]).in_process


def test_a_missing_owner_is_not_filled_with_the_mean(convert):
    arrays = {"train": ([[1, 5], [np.nan, 6], [3, 7]], [0, 1, 0])}
    with pytest.raises(
        FedtfError, match=r"row 1.*column '0' is missing. Pass --missing drop, or remove"
    ):
        convert(arrays, partition="column:name=0", missing="mean")
