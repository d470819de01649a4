import re

import pytest
from sklearn.linear_model import LogisticRegression

import fedtf
from support import ROOT, gathered, python


def accuracies(*words):
    finished = python(*words)
    assert finished.returncode == 0, finished.stderr
    return [float(found) for found in re.findall(r"test accuracy ([\d.]+)", finished.stdout)]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return fedtf.convert("digits", tmp_path_factory.mktemp("digits"), clients=9).path


def test_federated_averaging(digits):
    words = ["--cohort", 3, "--rounds", 60, "--target", 0.9]
    assert accuracies(ROOT / "examples/federated_averaging.py", digits, *words)[-1] >= 0.9


def test_training_in_the_field_keeps_up_with_floats(digits):
    field, floats = accuracies(ROOT / "examples/field_training.py", digits, "--steps", 300)
    assert min(field, floats) > 0.7
    assert abs(field - floats) < 0.1


def test_decentralised_sgd(digits, tmp_path):
    words = ["--steps", 300, "--out", tmp_path / "p.png"]
    found = accuracies(ROOT / "examples/decentralised_sgd.py", digits, *words)
    assert len(found) == 6
    assert min(found) > 0.85
    assert (tmp_path / "p.png").exists()


@pytest.mark.parametrize("dataset", ["digits", "adult"])
def test_local_sgd_on_two_processes_matches_scikit_learn(dataset, tmp_path, request):
    if dataset == "adult":
        path = fedtf.convert("adult", tmp_path, source=request.getfixturevalue("real") / "adult")
    else:
        path = fedtf.convert("digits", tmp_path, classes="0,1")
    parser = fedtf.Parser(normalize="dataset", expand_categories=True, flatten=True)
    train, test = (gathered(fedtf.load(path, s, parser).batches(4096)) for s in ("train", "test"))
    (ours,) = accuracies(ROOT / "examples/local_sgd.py", path.path, "--rounds", 60)
    assert ours > LogisticRegression(max_iter=500).fit(*train).score(*test) - 0.005
