import re

import pytest
from sklearn.linear_model import LogisticRegression

import fedtf
from forking import printed_by, printed_by_two_workers
from support import ROOT, gathered, python

LOCAL_SGD = ROOT / "examples/local_sgd.py"


def accuracies_in(printed):
    return [float(found) for found in re.findall(r"test accuracy ([\d.]+)", printed)]


def accuracies(*words):
    return accuracies_in(printed_by(*words))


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


def accuracy_of_scikit_learn(path):
    parser = fedtf.Parser(normalize="dataset", expand_categories=True, flatten=True)
    train, test = (gathered(fedtf.load(path, s, parser).batches(4096)) for s in ("train", "test"))
    return LogisticRegression(max_iter=500).fit(*train).score(*test)


def test_local_sgd_starts_two_processes_and_matches_scikit_learn(tmp_path):
    path = fedtf.convert("digits", tmp_path, classes="0,1").path
    finished = python(LOCAL_SGD, path, "--rounds", 30, "--local-steps", 2)
    assert finished.returncode == 0, finished.stderr
    (ours,) = accuracies_in(finished.stdout)
    assert ours > accuracy_of_scikit_learn(path) - 0.005


def test_local_sgd_matches_scikit_learn_on_adult(real, tmp_path):
    words = (
        fedtf.convert("adult", tmp_path, source=real / "adult").path,
        "--rounds",
        150,
        "--local-steps",
        4,
    )
    (ours,) = accuracies_in("".join(printed_by_two_workers(LOCAL_SGD, words, words)))
    assert ours > accuracy_of_scikit_learn(tmp_path) - 0.005
