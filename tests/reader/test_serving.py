import json

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import fedtf
from fedtf import FedtfError, Parser
from fedtf.pipelines.spellings import folded
from fedtf.reader.raw_columns import Categories
from forking import printed_by
from support import gathered, write_dataset

SERVE = """
import json, sys
assert "fedtf" not in sys.modules
sys.modules["fedtf"] = None
import tensorflow as tf
rows = {name: tf.constant(column) for name, column in json.loads(sys.argv[2]).items()}
model = tf.saved_model.load(sys.argv[1])
print((model.preprocessor(rows) @ model.weights).numpy().tolist())
"""


@pytest.mark.parametrize("quantize", [None, fedtf.Field()])
def test_the_preprocessor_gives_exactly_the_x_of_training(small, quantize, tmp_path):
    data = small.load(normalize="client", flatten=True, quantize=quantize, augment=fedtf.Augment(1))
    x, *_ = gathered(data.batches(300))
    tf.saved_model.save(data.preprocessor(client=0), str(tmp_path))
    np.testing.assert_array_equal(tf.saved_model.load(str(tmp_path))(small.x[:50]), x[:50])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"cannot encode|infinite"):
        data.preprocessor(0)(np.full((1, 8, 8, 3), 1e9 if quantize else np.inf))
    with pytest.raises(FedtfError, match="client="):
        data.preprocessor()


@pytest.mark.parametrize("shape", [None, [None] * 4, [1, 8, 8, None]], ids=str)
def test_a_graph_that_does_not_know_an_image_s_size_checks_it_as_it_runs(small, shape):
    preprocessor = small.load().preprocessor()
    serve = tf.function(lambda x: preprocessor(x), input_signature=[tf.TensorSpec(shape, tf.uint8)])
    np.testing.assert_array_equal(serve(small.x[:1]), small.x[:1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="not compatible"):
        serve(tf.zeros([1, 8, 8, 6] if shape and shape[0] else [1, 16, 16, 3], tf.uint8))


def test_a_saved_model_predicts_on_raw_columns_without_fedtf(tmp_path):
    (tmp_path / "t.csv").write_text("age,city,label\n30,Oslo,a\n,Rome,b\n50,Oslo,a\n70,,b\n")
    path = fedtf.convert(
        "csv", tmp_path / "d", source=tmp_path / "t.csv", clients=1, missing="mean"
    )
    data = fedtf.load(path, parser=Parser(normalize="dataset", expand_categories=True))
    x = gathered(data.batches(4))[0][np.argsort(data.source_rows)]
    model = tf.Module()
    model.preprocessor, model.weights = data.preprocessor(), tf.Variable([[1.0], [2.0], [3.0]])
    tf.saved_model.save(model, str(tmp_path / "model"))
    rows = {"age": [30, np.nan, 50, 70], "city": ["Oslo", "Rome", " Oslo", ""]}
    served = printed_by(SERVE, tmp_path / "model", json.dumps(rows))
    np.testing.assert_allclose(json.loads(served), x @ model.weights.numpy())
    with pytest.raises(tf.errors.InvalidArgumentError, match="unknown category: Paris"):
        model.preprocessor({"age": [1], "city": ["Paris"]})


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    source = tmp_path_factory.mktemp("visits") / "t.csv"
    source.write_text(
        "age,weight,city,zip,smoker,label\n30,7.5,New York,007,True,a\n50,2.5,Rome,12,False,b\n"
        "NA,1,NA,12,False,b\n40,1,Rome,12,False,b\n"
    )
    options = {"categorical": "zip", "missing": "mean", "na": "missing", "clients": 1}
    return fedtf.load(fedtf.convert("csv", source.parent / "d", source=source, **options))


FIRST = {"age": 30, "weight": 7.5, "city": "New York", "zip": "007", "smoker": "True"}


@pytest.mark.parametrize(
    ("changes", "x"),
    [
        ({"city": " new  york", "zip": 7, "smoker": True, "label": None}, [30, 7.5, 0, 0, 1]),
        ({"age": "30.0", "weight": [b"7.5"], "zip": [12.0]}, [30, 7.5, 0, 1, 1]),
        (
            {"age": np.ma.masked_equal([999], 999), "weight": np.array([True], object)},
            [40, 1, 0, 0, 1],
        ),
        ({"age": [None], "city": "NA", "zip": np.nan}, [40, 7.5, 1, 1, 1]),
    ],
)
def test_columns_are_served_as_pandas_or_a_form_gives_them(visits, changes, x):
    assert visits.preprocessor()(FIRST | changes).numpy().tolist() == [x]


def test_a_data_frame_is_read_by_name_and_an_array_by_code(visits):
    class Frame:
        columns = tuple(reversed(FIRST))
        __getitem__ = FIRST.__getitem__

        def __iter__(self):
            return iter(self.columns)

    preprocessor = visits.preprocessor()
    np.testing.assert_array_equal(preprocessor(Frame()), preprocessor([[30, 7.5, 0, 0, 1]]))
    np.testing.assert_array_equal(preprocessor(pa.Table.from_pylist([FIRST])), preprocessor(FIRST))
    with pytest.raises(tf.errors.InvalidArgumentError, match="no such code"):
        preprocessor([[30, 7.5, 0, 7, 1]])
    with pytest.raises(FedtfError, match="'weight' is missing"):
        preprocessor({"age": [1]})


def test_records_are_served_and_a_bad_number_is_named(visits):
    preprocessor = visits.preprocessor()
    x = preprocessor([FIRST, dict(list(FIRST.items())[1:]) | {"weight": "1e1", "note": "late"}])
    assert x.numpy().tolist() == [[30, 7.5, 0, 0, 1], [40, 10, 0, 0, 1]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"weight.* takes numbers .* not 7,5"):
        preprocessor(FIRST | {"weight": "7,5"})


def test_a_mix_of_types_is_saved_for_any_number_of_rows(visits, tmp_path):
    preprocessor = visits.preprocessor()
    x = preprocessor(FIRST)
    tf.saved_model.save(preprocessor, str(tmp_path))
    rows = {name: tf.constant(np.array([value] * 3)) for name, value in FIRST.items()}
    np.testing.assert_array_equal(tf.saved_model.load(str(tmp_path))(rows), np.tile(x, (3, 1)))


def test_grey_images_need_no_channel_axis(tmp_path):
    x = np.arange(96, dtype=np.uint8).reshape(6, 4, 4, 1)
    path = write_dataset(tmp_path / "d", {"train": (x, np.arange(6) % 2, [6])})
    np.testing.assert_array_equal(fedtf.load(path).preprocessor()(x[..., 0]), x)


@given(st.text("aA ß07.-\u2019\u00a0", min_size=1, max_size=6).filter(str.strip))
def test_serving_finds_the_name_that_conversion_folded(name):
    codes = Categories("column", ["other", folded(name)], False).codes(tf.constant([name]))
    assert codes.numpy().tolist() == [1]


def test_a_spelling_that_fits_two_names_is_unknown():
    categories = Categories("column", ["AB", "ab", "NA"], True)
    np.testing.assert_array_equal(
        categories.codes(tf.constant(["ab", "NA", "N/A"])), [1, 2, np.nan]
    )
    with pytest.raises(FedtfError, match="unknown category: Ab"):
        categories.codes(tf.constant(["Ab"]))


def test_a_filled_value_is_rounded_as_the_stored_one(tmp_path):
    x = np.float32([[0.1], [0.2], [0.4], [np.nan]])
    path = fedtf.convert({"train": (x, [0, 1, 0, 1])}, tmp_path / "d", clients=1, missing="mean")
    data = fedtf.load(path, parser=Parser(dtype=tf.float64))
    stored = gathered(data.batches(4))[0]
    np.testing.assert_array_equal(data.preprocessor()(x[data.source_rows]), stored)
