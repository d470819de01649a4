import json

import numpy as np
import pytest
import tensorflow as tf

import fedtf
from fedtf import FedtfError, Parser
from support import gathered, images, python, write_dataset

SERVE = """
import json, sys
sys.modules["fedtf"] = None
import tensorflow as tf
rows = {name: tf.constant(column) for name, column in json.loads(sys.argv[2]).items()}
model = tf.saved_model.load(sys.argv[1])
print((model.preprocessor(rows) @ model.weights).numpy().tolist())
"""


@pytest.mark.parametrize("clients", [3, 1200])
def test_an_export_has_its_clients_batches_and_nothing_of_the_others(tmp_path, cli, clients):
    sizes, names = [77, 40] + [9] * (clients - 2), [f"site-{n}-x" for n in range(clients)]
    x, y = images(sum(sizes))
    x[77:117] = x[77:117] // 2 + 1
    whole = write_dataset(tmp_path / "whole", {"train": (x, y, sizes)}, client_names=names)
    site = tmp_path / "site"
    assert cli("export", whole, "--client", "site-1-x", "--out", site).status == 0
    assert cli("verify", site).out == "OK: 40 records in 1 file\n"
    for normalize in ("dataset", "client"):
        parser = Parser(normalize=normalize, ids=True, augment=fedtf.Augment(pad=1))
        ours, theirs = fedtf.load(site, parser=parser), fedtf.load(whole, parser=parser).client(1)
        both = [gathered(data.client(1).stream(16, seed=3, epochs=2)) for data in (ours, theirs)]
        tf.nest.map_structure(np.testing.assert_array_equal, *both)
    assert (ours.client_names, ours.client_sizes.tolist()) == (["site-1-x"], [40])
    everything = b"".join(file.read_bytes() for file in site.iterdir())
    assert b"site-0-x" not in everything
    assert x[0].tobytes() not in everything
    assert max(json.loads((site / "manifest.json").read_text())["splits"]["train"]["max"]) <= 128
    with pytest.raises(FedtfError, match="being read"):
        fedtf.export(whole, 1, whole, overwrite=True)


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
    served = python("-c", SERVE, tmp_path / "model", json.dumps(rows))
    np.testing.assert_allclose(json.loads(served.stdout), x @ model.weights.numpy())
    with pytest.raises(tf.errors.InvalidArgumentError, match="unknown category: Paris"):
        model.preprocessor({"age": [1], "city": ["Paris"]})
