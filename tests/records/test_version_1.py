"""`version-1` was written from ROWS by release 0.1.0. It must never be written again."""

import numpy as np

import fedtf
from support import ROOT, gathered

FOLDER = ROOT / "tests/records/version-1"
ROWS = [
    (n / 4, ["blue", "red"][n % 2], ["high", "low", "mid"][n % 3], f"site{n % 4}")
    for n in range(40)
]


def test_a_dataset_of_version_1_opens_whole(cli):
    assert cli("verify", FOLDER).out == "OK: 40 records in 12 files\n"
    found = {}
    for split in ("train", "validation", "test"):
        for memory in ("1GiB", 100):
            data = fedtf.load(FOLDER, split, fedtf.Parser(ids=True), memory)
            x, y, ids = gathered(data.batches(7))
            for (size, colour), label, client, row in zip(x, y, ids["client"], ids["row"]):
                names = (
                    ["blue", "red"][int(colour)],
                    data.class_names[label],
                    data.client_names[client],
                )
                assert found.setdefault(row, (size, *names)) == (size, *names)
    assert [found[row] for row in range(40)] == ROWS
    x, _ = gathered(fedtf.load(FOLDER, parser=fedtf.Parser(normalize="dataset")).batches(40))
    np.testing.assert_allclose([x.mean(0), x.std(0)], [[0, 0], [1, 1]], atol=1e-6)
