from types import SimpleNamespace

import numpy as np
import pytest

import fedtf
from support import images, write_dataset

SIZES = [50, 3, 120, 27, 1, 99]


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """300 training images of six uneven clients; a row's source row is its place in `x`."""
    x, y = images(300)
    test_x, test_y = images(60, seed=1)
    splits = {"train": (x, y, SIZES), "test": (test_x, test_y, [20, 0, 10, 10, 10, 10])}
    path = write_dataset(tmp_path_factory.mktemp("small") / "data", splits)

    def load(split="train", memory="1GiB", **parser):
        return fedtf.load(path, split, fedtf.Parser(**{"ids": True, **parser}), memory)

    owners = np.repeat(np.arange(6), SIZES)
    return SimpleNamespace(
        path=path, x=x, y=y, test_x=test_x, owners=owners, sizes=SIZES, load=load
    )


@pytest.fixture(params=["1GiB", 15_000], ids=["cached", "windows"])
def memory(request):
    return request.param
