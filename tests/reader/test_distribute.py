import json
import shutil
from collections import Counter

import keras
import numpy as np
import pytest

import fedtf
from forking import printed_by, printed_by_two_workers
from support import ROOT, images, write_dataset

PROGRAM = ROOT / "tests/reader/replicas.py"
SIZES = {"one": [101], "uneven": [90, 1, 8, 2, 1], "tiny": [3], "apart": [10] * 4}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A copy of the datasets for each worker. In "apart", each lacks the other's files."""
    root = tmp_path_factory.mktemp("workers")
    for name, sizes in SIZES.items():
        write_dataset(root / "whole" / name, {"train": (*images(sum(sizes)), sizes)})
    for worker in range(2):
        own = shutil.copytree(root / "whole", root / str(worker))
        for file in sorted((own / "apart").glob("*tfrecord*"))[2 - 2 * worker :][:2]:
            file.unlink()
    return root


def check(reports):
    for case in reports[0]["finite"]:
        rows = sorted(row for report in reports for row in report["finite"][case])
        assert rows == [*range(sum(SIZES[case.split()[0]]))], case
    counts = Counter(row for report in reports for row in report["endless"])
    assert len(counts) == 102
    assert max(counts.values()) - min(counts.values()) <= 1
    assert all(report["resumes"] for report in reports)
    assert all(report["whole batches"] == [16 // len(reports)] * 6 for report in reports)
    assert {report["evaluated"] for report in reports} == {102}


def test_mirrored_strategy_on_four_devices(folders):
    x = np.zeros((2000, 256, 128, 1), np.uint8)
    write_dataset(folders / "whole/large", {"train": (x, np.arange(2000) % 2, [2000])})
    report = json.loads(printed_by(PROGRAM, folders / "whole"))
    check([report])
    assert report["received"] == [0, -12]
    assert report["kibibytes"] < x.nbytes / 2048  # The cache is not copied.
    assert all(losses[-1] < losses[0] for losses in report["fits"])


def test_two_workers_with_two_replicas_each(folders):
    printed = printed_by_two_workers(PROGRAM, [folders / "0"], [folders / "1"])
    check(reports := list(map(json.loads, printed)))
    assert all("hold different ones" in report["refusal"] for report in reports)
    assert [report["own"] for report in reports] == [[*range(10)], [*range(30, 40)]]


def test_keras_fits_a_stream_and_evaluates_batches(small, memory):
    data = small.load(memory=memory, ids=False, normalize="dataset", flatten=True)
    model = keras.Sequential([keras.layers.Dense(4)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    options = {"epochs": 5, "verbose": 0, "shuffle": False, "validation_data": data.batches(64)}
    history = model.fit(data.stream(32, seed=0), steps_per_epoch=data.steps(32), **options).history
    assert history["val_loss"][-1] < history["val_loss"][0]
    right = fedtf.count_correct(model.predict(data.batches(64), verbose=0), small.y)
    assert np.isclose(history["val_accuracy"][-1], right / 300)
