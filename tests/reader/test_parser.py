from fractions import Fraction

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

import fedtf
from fedtf import Augment, FedtfError, Field, FixedPoint, Parser
from fedtf.reader.augment import moved
from support import gathered, images, write_dataset

PIXELS = (0, 1, 2)
# A batch of 4 takes plain ops, and one of 128 takes XLA.
both_paths = pytest.mark.parametrize("batch", [4, 128])


def standardised(x, like):
    return (x - like.mean(PIXELS)) / like.std(PIXELS)


def table(tmp_path, x, y=None, **schema):
    y = np.zeros(len(x), int) if y is None else y
    return write_dataset(tmp_path / "table", {"train": (np.array(x), y, [len(x)])}, **schema)


@both_paths
@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        ("unit", lambda x: x / 255),
        ("symmetric", lambda x: x / 128 - 1),
        (((0.1, 0.2, 0.3), 0.5), lambda x: (x / 255 - [0.1, 0.2, 0.3]) / 0.5),
        ("dataset", lambda x: standardised(x, x)),
    ],
)
def test_fixed_normalisations(small, batch, normalize, expected):
    x, *_ = gathered(small.load(normalize=normalize).batches(batch))
    np.testing.assert_allclose(x, expected(small.x), atol=1e-6)


@both_paths
def test_each_clients_training_rows_have_mean_0_and_deviation_1(small, batch, memory):
    x, _, ids = gathered(
        small.load(memory=memory, normalize="client").stream(batch, seed=0, epochs=1)
    )
    for client in range(6):
        own = x[ids["client"] == client].astype(np.float64)
        np.testing.assert_allclose(own.mean(PIXELS), 0, atol=1e-5)
        np.testing.assert_allclose(own.std(PIXELS), 1, atol=1e-5)


def test_test_rows_take_training_statistics_unless_asked(small):
    own = small.test_x[:20]
    for normalize, like in (("dataset", small.x), ("client", small.x[:50]), ("client_split", own)):
        x, *_ = gathered(small.load("test", normalize=normalize).batches(60))
        np.testing.assert_allclose(x[:20], standardised(own, like), atol=1e-5)


@pytest.mark.parametrize("normalize", ["dataset", "client"])
def test_a_constant_column_is_0_and_a_large_offset_loses_nothing(tmp_path, normalize):
    path = table(tmp_path, [[0.1, 1.7e9], [0.1, 1.7e9 + 2]])
    x, _ = gathered(fedtf.load(path, parser=Parser(normalize=normalize)).batches(2))
    np.testing.assert_array_equal(x, [[0, -1], [0, 1]])


@both_paths
@pytest.mark.parametrize("quantizer", [Field(), Field(2**61 - 1, 30), FixedPoint(12)], ids=str)
def test_quantized_values_equal_big_integers(small, batch, quantizer):
    options = {"flatten": True, "one_hot": True, "label_bits": 3, "normalize": (0.5, 0.25)}
    x, y, _ = gathered(small.load(quantize=quantizer, **options).batches(batch))
    exact = [round((Fraction(v, 255) - Fraction(1, 2)) * 4 * 2**quantizer.bits) for v in range(256)]
    exact = np.array(exact) % quantizer.prime if isinstance(quantizer, Field) else np.array(exact)
    assert x.dtype == y.dtype == np.int64
    np.testing.assert_array_equal(x, exact[small.x].reshape(300, -1))
    np.testing.assert_array_equal(y, 8 * np.eye(4)[small.y])


@pytest.mark.parametrize("width", [2, 2**14])
@pytest.mark.parametrize("bad", [2e5, np.nan])
def test_a_value_that_the_field_cannot_hold_is_an_error(tmp_path, bad, width):
    x = np.ones((3, width))
    x[2, -1] = bad
    batches = iter(fedtf.load(table(tmp_path, x), parser=Parser(quantize=Field())).batches(2))
    assert (next(batches)[0].numpy() == 256).all()
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot encode"):
        next(batches)


def test_wide_float_rows_are_the_same_on_both_paths(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 1000))
    data = fedtf.load(table(tmp_path, x), parser=Parser(normalize="dataset", ids=True))
    for batch in (2, 32):
        found, _, ids = gathered(data.stream(batch, seed=0, epochs=1))
        np.testing.assert_allclose(found, ((x - x.mean(0)) / x.std(0))[ids["row"]], atol=1e-6)


def test_pixels_that_a_small_field_cannot_hold_are_an_error(small):
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot encode"):
        gathered(small.load(quantize=Field(65537)).batches(128))


def test_categories_expand_in_place_and_are_not_normalised(tmp_path):
    schema = {"column_names": ("a", "b", "c"), "categories": (("p", "q", "r"), (), ("s", "t"))}
    path = table(tmp_path, [[2, 10, 0], [0, 30, 1]], **schema)
    parser = Parser(normalize="dataset", expand_categories=True, dtype="float16")
    x, _ = gathered(fedtf.load(path, parser=parser).batches(2))
    assert x.dtype == np.float16
    np.testing.assert_array_equal(x, [[0, 0, 1, -1, 1, 0], [1, 0, 0, 1, 0, 1]])


@pytest.mark.parametrize("memory", ["1GiB", 60])
def test_regression_labels_keep_every_digit_in_float64(tmp_path, memory):
    y = np.array([1234567.891, 0.1, -3.0])
    path = table(tmp_path, np.ones((3, 1), np.int16), y)
    for dtype in ("float32", "float64"):
        _, found = gathered(fedtf.load(path, parser=Parser(dtype=dtype), memory=memory).batches(2))
        np.testing.assert_array_equal(found, y.astype(dtype), strict=True)


@both_paths
def test_each_row_and_epoch_gets_its_own_crop_and_flip(small, batch):
    x, _, ids = gathered(
        small.load(augment=Augment(pad=1, flip=True)).stream(batch, seed=0, epochs=2)
    )
    padded, draws = np.pad(small.x, [(0, 0), (1, 1), (1, 1), (0, 0)]), {}
    for found, row in zip(x, ids["row"]):
        crops = [padded[row, i : i + 8, j : j + 8] for i in range(3) for j in range(3)]
        (draw,) = np.flatnonzero(
            (np.array(crops + [c[:, ::-1] for c in crops]) == found).all((1, 2, 3))
        )
        draws.setdefault(row, []).append(draw)
    first, second = np.transpose(list(draws.values()))
    assert set(first) == set(range(18))
    assert np.mean(first == second) < 0.15


def test_rotation_is_scipys_to_the_nearest_pixel():
    image = np.random.default_rng(0).integers(1, 255, (9, 13), np.uint8)
    places = Augment(rotate=30).places((9, 13), tf.zeros([1, 4]))
    turned = moved(1, image.reshape(1, -1), places)
    expected = ndimage.rotate(image, 30, reshape=False, order=0, mode="grid-constant")
    assert np.mean(turned.numpy().reshape(9, 13) == expected) > 0.95


def test_evaluation_is_never_augmented(small):
    augment = Augment(pad=2)
    np.testing.assert_array_equal(gathered(small.load(augment=augment).batches(64))[0], small.x)
    x, _, ids = gathered(small.load("test", augment=augment).stream(60, seed=0, epochs=1))
    np.testing.assert_array_equal(x, small.test_x[ids["row"]])


@pytest.mark.parametrize(
    "options",
    [
        {"normalize": "clients"},
        {"normalize": ((0, 0), 1)},
        {"normalize": True},
        {"dtype": "int32"},
        {"label_bits": 2},
        {"quantize": Field},
        {"quantize": Field(257), "one_hot": True},
    ],
)
def test_mistakes_are_errors(small, options):
    with pytest.raises(FedtfError):
        small.load(**options)


@pytest.mark.parametrize("statistics", [(127.5, 127.5), (0, 255), ((123.7, 116.8, 103.9), 1)])
def test_statistics_of_pixels_up_to_255_are_refused(small, statistics):
    with pytest.raises(FedtfError, match="Divide both by 255"):
        small.load(normalize=statistics)


def test_a_value_that_the_type_cannot_hold_is_refused(tmp_path):
    x = np.array([[1.0, 9e4], [2.0, 3e4]])
    path = write_dataset(tmp_path / "d", {"train": (x, np.arange(2), [2])})
    with pytest.raises(FedtfError, match="float16 cannot hold"):
        fedtf.load(path, parser=Parser(dtype="float16"))
    data = fedtf.load(path, parser=Parser(dtype="float16", normalize="dataset"))
    assert gathered(data.batches(2))[0].tolist() == [[-1, 1], [1, -1]]


def test_a_switch_takes_only_true_or_false():
    with pytest.raises(FedtfError, match="flip takes True or False"):
        fedtf.Augment(flip="vertical")
    with pytest.raises(FedtfError, match="one_hot takes True or False"):
        Parser(one_hot=12)


@pytest.mark.parametrize("options", [{"augment": Augment(flip=True)}, {"normalize": "dataset"}])
def test_channels_first_is_refused_where_it_would_mix_them_up(tmp_path, options):
    x = np.zeros((2, 3, 8, 8), np.uint8)
    path = write_dataset(tmp_path / "d", {"train": (x, np.arange(2), [2])})
    assert len(fedtf.load(path, parser=Parser(normalize="unit"))) == 2
    with pytest.raises(FedtfError, match="channels last"):
        fedtf.load(path, parser=Parser(**options))


@pytest.mark.parametrize("shape", [(3, 8, 12), (4, 8, 8)])
def test_no_picture_is_augmented_along_its_channels(tmp_path, shape):
    path = write_dataset(tmp_path / "d", {"train": (*images(2, shape), [2])})
    with pytest.raises(FedtfError, match="channels last"):
        fedtf.load(path, parser=Parser(augment=Augment(pad=2)))


@pytest.mark.parametrize("normalize", ["dataset", "client"])
@pytest.mark.parametrize("channels", [3, 9])
def test_each_sensor_of_a_series_has_its_own_statistics(tmp_path, normalize, channels):
    x = np.random.default_rng(0).normal(5, 1, (20, 18, channels)) * 10.0 ** np.arange(channels)
    path = write_dataset(tmp_path / "d", {"train": (x, np.arange(20) % 2, [10, 10])})
    found, _ = gathered(fedtf.load(path, parser=Parser(normalize=normalize)).batches(20))
    with pytest.raises(FedtfError, match="If they are pictures"):
        fedtf.load(path, parser=Parser(normalize=normalize, augment=Augment(pad=1)))
    np.testing.assert_allclose([found.mean((0, 1)) + 1, found.std((0, 1))], 1, atol=1e-5)


def test_statistics_on_the_unit_scale_are_refused_for_pixels_that_are_not_bytes(tmp_path):
    x, y = images(4)
    path = write_dataset(tmp_path / "d", {"train": (np.float32(x), y, [4])})
    with pytest.raises(FedtfError, match="only uint8 images"):
        fedtf.load(path, parser=Parser(normalize=(0.13, 0.31)))


def test_a_constant_column_stays_so_when_its_gaps_are_filled(tmp_path):
    x = np.where(np.arange(500)[:, None] < 10, [np.nan, 0.1 + 0.2], [0.1, 0.3])
    out = fedtf.convert({"train": (x, np.arange(500) % 2)}, tmp_path / "d", missing="mean")
    found, _ = gathered(fedtf.load(out, parser=Parser(normalize="dataset")).batches(500))
    assert not found.any()
