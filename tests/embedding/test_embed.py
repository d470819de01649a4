import hashlib
import json
import os
from functools import partial
from itertools import pairwise

import h5py
import huggingface_hub
import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression

import fedtf
from fedtf import VGG16, FedtfError
from fedtf.embedding.engine import engine_for
from support import gathered, images, python, write_dataset

POOLED = (1, 3, 6, 9, 12)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
RNG = np.random.default_rng(0)
LAYERS = [
    (np.float32(RNG.normal(0, 0.25, (3, 3, *pair))), np.float32(RNG.uniform(0, 0.1, pair[1])))
    for pair in pairwise([3, *[4] * 13])
]
# A batch normalisation's weight, bias, running mean and running variance.
NORM = np.float32([[1.1] * 4, [0.1, 0, 0.2, 0.1], [0.1] * 4, [1, 2, 0.5, 1]])


def reference(x, batch_norm=False):
    x = np.float32(x)
    for layer, (kernel, bias) in enumerate(LAYERS):
        x = tf.nn.conv2d(x, kernel, 1, "SAME") + bias
        if batch_norm:
            x = tf.nn.batch_normalization(x, NORM[2], NORM[3], NORM[1], NORM[0], 1e-5)
        x = tf.nn.max_pool2d(tf.nn.relu(x), 2, 2, "VALID") if layer in POOLED else tf.nn.relu(x)
    return x.numpy()


def torchvision_file(path, batch_norm=False):
    tensors, index = {}, 0
    for layer, (kernel, bias) in enumerate(LAYERS):
        tensors[f"features.{index}.weight"] = kernel.transpose(3, 2, 0, 1).copy()
        tensors[f"features.{index}.bias"] = bias
        for name, values in zip(
            ("weight", "bias", "running_mean", "running_var") * batch_norm, NORM
        ):
            tensors[f"features.{index + 1}.{name}"] = values
        index += 2 + batch_norm + (layer in POOLED)
    save_file(tensors, path)
    return path


def close(found, expected, tolerance=1e-4):
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


@pytest.fixture
def tiny(tmp_path):
    return torchvision_file(tmp_path / "tiny.safetensors")


@pytest.fixture(scope="module")
def pretrained():
    return VGG16()


@pytest.mark.parametrize("batch_norm", [False, True])
def test_torchvisions_layout_with_its_preprocessing(tmp_path, batch_norm):
    x, _ = images(3, (32, 32, 3))
    model = VGG16(torchvision_file(tmp_path / "w.safetensors", batch_norm))
    close(model(x), reference((x / 255 - MEAN) / STD, batch_norm)[:, 0, 0])


def test_keras_weights_take_bgr_less_the_mean(tmp_path, monkeypatch):
    names = [f"block{b + 1}_conv{c + 1}" for b, n in enumerate((2, 2, 3, 3, 3)) for c in range(n)]
    with h5py.File(tmp_path / "w.h5", "w") as file:
        for name, (kernel, bias) in zip(names, LAYERS):
            file[f"{name}/{name}_W_1:0"], file[f"{name}/{name}_b_1:0"] = kernel, bias
    monkeypatch.setattr(keras.utils, "get_file", lambda *_, **__: tmp_path / "w.h5")
    x, _ = images(3, (32, 32, 3))
    expected = reference(keras.applications.vgg16.preprocess_input(np.float32(x)))[:, 0, 0]
    close(VGG16("imagenet")(x), expected)


def test_weights_are_never_random_or_run_by_accident(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    (tmp_path / "w.pth").write_bytes(b"cos\nsystem\n(S'false'\ntR.")
    cases = {
        "timm/vgg16_bn.tv_in1k": "--weights FILE",
        None: "no file",
        tmp_path / "w.pth": "pickle",
    }
    for weights, message in cases.items():
        with pytest.raises(FedtfError, match=message):
            VGG16(weights)


def test_it_is_a_frozen_layer_of_a_model_that_trains_and_saves(tiny, tmp_path):
    model = keras.Sequential([keras.Input((28, 28, 1)), VGG16(tiny), keras.layers.Dense(4)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))
    x, y = images(8, (28, 28, 1))
    model.train_on_batch(x, y)
    assert len(model.trainable_weights) == 2
    model.save(tmp_path / "m.keras")
    tiny.unlink()
    close(keras.saving.load_model(tmp_path / "m.keras")(x), model(x))


def test_a_clone_has_the_weights_and_a_config_alone_gives_no_features(tiny, monkeypatch):
    model, (x, _) = (
        keras.Sequential([keras.Input((32, 32, 3)), VGG16(tiny)]),
        images(2, (32, 32, 3)),
    )
    clone = keras.models.clone_model(model)
    close(clone(x), model(x))
    assert not clone.trainable_weights
    config = model.layers[0].get_config()
    monkeypatch.setattr("fedtf.embedding.vgg16._described", {})  # As in another process.
    assert not (np.abs(VGG16.from_config(config)(x)) < 1e38).any()  # Pooling may drop NaN.


def test_it_is_fine_tuned_if_it_is_made_trainable(tiny):
    frozen, body = VGG16(tiny), VGG16(tiny, trainable=True)
    model = keras.Sequential([keras.Input((32, 32, 3)), body, keras.layers.Dense(4)])
    before = body.get_weights()
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))
    model.train_on_batch(*images(8, (32, 32, 3)))
    assert all(map(np.any, map(np.subtract, before, body.get_weights())))
    config, _ = body.get_config(), frozen.get_config()
    close(VGG16.from_config(config).trainable_weights[0], body.kernels[0].numpy(), 0)
    with tf.GradientTape() as tape:
        frozen(tf.zeros([1, 32, 32, 3]))
    assert not tape.watched_variables()


@pytest.mark.parametrize("normalize", [None, "client", "client_split"])
def test_an_embedded_dataset_has_the_same_splits_clients_and_rows(tiny, tmp_path, normalize):
    (x, y), (test_x, test_y) = images(30, (32, 32, 3)), images(9, (32, 32, 3), seed=1)
    test_x //= 2
    splits = {"train": (x, y, [20, 10]), "test": (test_x, test_y, [0, 9])}
    data = fedtf.load(write_dataset(tmp_path / "d", splits, client_names=["a", "b"]))
    out = data.embed(VGG16(tiny), out=tmp_path / "out", normalize=normalize, pool=7, batch_size=8)
    assert "CPU" in str(out)
    assert fedtf.load(out).client_names == ["a", "b"]
    found, labels, ids = gathered(fedtf.load(out, "test", fedtf.Parser(ids=True)).batches(9))
    like = {"client": x[20:], "client_split": test_x}.get(normalize)
    mean, std = (
        (MEAN * 255, STD * 255) if like is None else (like.mean((0, 1, 2)), like.std((0, 1, 2)))
    )
    close(found, np.repeat(reference((test_x - mean) / std)[:, 0, 0], 49, axis=1))
    assert (labels.tolist(), ids["row"].tolist(), set(ids["client"])) == (
        [*test_y],
        [*range(9)],
        {1},
    )
    recorded = json.loads((out.path / "manifest.json").read_text())["recipe"]["embedding"]
    assert recorded["sha256"] == hashlib.sha256(tiny.read_bytes()).hexdigest()
    assert recorded["normalize"] == normalize


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_the_command_resizes_grey_images_and_on_jax_needs_no_tensorflow(
    tiny, tmp_path, cli, backend
):
    x, y = images(5, (28, 28, 1))
    path = write_dataset(tmp_path / "d", {"train": (x, y, [5])})
    program = "import sys; from fedtf.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    words = ["embed", path, "--out", tmp_path / "out", "--weights", tiny, "--size", 64, "--pool", 2]
    if backend == "jax":
        environment = {**os.environ, "KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu"}
        modules = python("-c", program, *words, env=environment).stdout.split()
        assert {"jax", "tensorflow"} & set(modules) == {"jax"}
    else:
        assert cli(*words).status == 0
    expected = reference((tf.image.resize(x, (64, 64)) / 255 - MEAN) / STD).transpose(0, 3, 1, 2)
    close(gathered(fedtf.load(tmp_path / "out").batches(5))[0], expected.reshape(5, -1))


def test_a_table_is_refused_and_an_interruption_leaves_nothing(tiny, tmp_path, cli, monkeypatch):
    table = write_dataset(tmp_path / "in/table", {"train": (np.ones((4, 3)), np.arange(4), [4])})
    assert "not tables" in cli("embed", table, "--out", tmp_path / "in/out").err

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    path = write_dataset(tmp_path / "in/images", {"train": (*images(4), [4])})
    monkeypatch.setattr("fedtf.records.writer.finish", interrupt)
    assert cli("embed", path, "--out", tmp_path / "in/out", "--weights", tiny).status == 130
    assert sorted(os.listdir(tmp_path / "in")) == ["images", "table"]


def test_the_default_weights_agree_with_pytorch(pretrained):
    """The expected numbers are PyTorch 2.13's, from the same file."""
    pattern = np.uint8(np.arange(3072).reshape(1, 32, 32, 3) * 7 % 256)
    for on_cpu in (False, True):
        (features,) = np.array(pretrained(pattern, blocks=pretrained.blocks_for(32, 32, on_cpu)))
        close(features[[87, 100, 236]], [29.40968, 28.57176, 3.85091])
        close(features.sum(), 284.10727)
    (half,) = np.array(VGG16(precision="half")(pattern))
    assert half @ features / np.linalg.norm(half) / np.linalg.norm(features) > 0.999


def test_features_of_cifar_are_pytorchs_and_beat_pixels_by_20_points(pretrained, real, tmp_path):
    pixels = fedtf.convert(
        "cifar10", tmp_path / "pixels", source=real / "cifar10", clients=1, limit=1000
    )
    features = fedtf.load(pixels).embed(pretrained, out=tmp_path / "features")
    first = gathered(fedtf.load(features, "test").batches(3).take(1))[0]
    close(first[[0, 1, 2], [495, 136, 377]], [11.06171, 9.7605, 9.28216])
    close(first.sum(1), [146.62933, 183.34818, 138.17436])
    scores = []
    for path in (pixels, features):
        parser = fedtf.Parser(normalize="dataset", flatten=True)
        train, test = (
            gathered(fedtf.load(path, s, parser).batches(5000)) for s in ("train", "test")
        )
        scores.append(LogisticRegression(alpha=1 / 0.003, tol=0.01).fit(*train).score(*test))
    print(scores)
    assert scores[1] > scores[0] + 0.2


def test_a_batch_of_one_is_padded_on_a_cpu(tiny):
    model, pixels = VGG16(tiny), images(1, (32, 32, 3))[0]
    with engine_for(model, (32, 32), None, 1) as engine:
        assert engine.batch_size((pixels,), 1, 1) == 2
        close(next(engine.run([(pixels,)], 2)), model(pixels))


def test_one_image_is_not_taken_for_a_batch_of_grey_ones(tmp_path):
    torchvision_file(tmp_path / "w.safetensors")
    with pytest.raises(FedtfError, match="takes a batch"):
        VGG16(tmp_path / "w.safetensors")(np.zeros((32, 32, 3)))


def test_one_model_predicts_images_of_several_sizes(tiny):
    model = VGG16(tiny)
    of_any_size = keras.Sequential([keras.Input((None, None, 3)), model])
    for shape in (32, 32, 3), (70, 100, 3), (28, 28, 1), (28, 28), (20, 64, 3):
        x, _ = images(3, shape)
        close(model.predict(x, verbose=0), model(x))
    close(of_any_size.predict(x, verbose=0), model(x))


@pytest.mark.parametrize("shape", [(1001, 28, 28), (21, 224, 224, 3)])
def test_a_large_array_is_predicted_as_it_is_embedded(tiny, shape, monkeypatch, capsys):
    model, x = VGG16(tiny), RNG.uniform(0, 255, shape)
    heard = []
    listener = keras.callbacks.LambdaCallback(on_predict_end=heard.append)
    close(model.predict(x, verbose=0, callbacks=[listener]), model(x))
    assert heard
    monkeypatch.setattr(VGG16, "make_predict_function", None)  # Keras's loop would now fail.
    model.set_weights([2 * part for part in model.get_weights()])
    close(model.predict(x, verbose=0), model(x))
    assert not capsys.readouterr().out
    close(model.predict(x, batch_size=7), model(x))
    assert "step" in capsys.readouterr().out


def test_a_wide_image_is_smoothed_as_it_is_narrowed(tiny):
    x, _ = images(2, (20, 90, 3))
    smooth = tf.image.resize(x, (32, 32), antialias=True).numpy()
    expected = reference((smooth / 255 - MEAN) / STD)[:, 0, 0]
    any_size = [tf.TensorSpec([None, None, None, 3], tf.uint8)]
    model = partial(VGG16(tiny), size=32)
    for options in ({"jit_compile": True}, {"input_signature": any_size}):
        close(tf.function(lambda x: model(x), **options)(x), expected)
