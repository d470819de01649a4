import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.records import storage
from fedtf.records.dataset import StoredDataset, StoredSplit
from fedtf.records.excerpts import Excerpts
from support import images, write_dataset

SIZES = [300, 1, 45, 154]


def written(folder, seed=0):
    return write_dataset(folder, {"train": (*images(500, (16, 16, 3), seed=seed), SIZES)})


def read(excerpts, positions):
    """Each record, from its values on."""
    layout = excerpts.layout
    records = np.zeros((len(positions), layout.record_bytes), np.uint8)
    excerpts.read(
        np.array(sorted(positions), np.int64), records[:, layout.values], records[:, layout.tail]
    )
    return records[:, layout.values.start :]


def opened(path):
    return Excerpts(StoredDataset(path).split("train"))


@pytest.fixture(scope="module", params=["local", "remote"])
def place(request, tmp_path_factory):
    """Where a dataset is, and its files' bytes as one matrix."""
    path = written(tmp_path_factory.mktemp("excerpts") / "d")
    content = b"".join(map(Path.read_bytes, sorted(path.glob("*tfrecord*"))))
    if request.param == "remote":
        copy = storage.as_path("memory://excerpts")
        copy.fs.put(str(path), copy.path, recursive=True)
        path = copy
    return path, np.frombuffer(content, np.uint8).reshape(500, -1)


runs = st.builds(lambda a, b: set(range(a, b)), st.integers(0, 500), st.integers(0, 500))


@given(st.lists(st.sets(st.integers(0, 499)) | runs, max_size=4))
def test_any_rows_are_those_of_the_files_at_each_reading(place, requests):
    path, matrix = place
    excerpts = opened(path)
    for positions in requests:
        assert np.array_equal(
            read(excerpts, positions), matrix[sorted(positions), excerpts.layout.values.start :]
        )


def test_a_file_is_read_whole_only_once(place, monkeypatch):
    whole, content = [], StoredSplit.content
    monkeypatch.setattr(StoredSplit, "content", lambda *at: whole.append(at[1]) or content(*at))
    excerpts = opened(place[0])
    for positions in ([5], [0, 150, 299], range(20, 80), [299, 346], [499]):
        read(excerpts, positions)
    assert whole == [0, 3]


@pytest.mark.parametrize("damage", ["flip", "cut", "remove", "replace"])
def test_damage_after_the_first_reading_is_found(tmp_path, damage):
    excerpts = opened(path := written(tmp_path / "d"))
    read(excerpts, [0])
    file = min(path.glob("*tfrecord*"))
    content = bytearray(file.read_bytes())
    content[-100] ^= damage == "flip"
    file.write_bytes(content[:-1] if damage == "cut" else content)
    if damage == "remove":
        file.unlink()
    elif damage == "replace":  # Its records' own CRCs are sound.
        shutil.copy(written(tmp_path / "other", seed=1) / file.name, file)
    with pytest.raises(FedtfError, match=file.name):
        read(excerpts, [299])


def test_a_dataset_that_is_written_anew_is_not_taken_for_the_old(tmp_path):
    def shared(path):
        return Excerpts.of(StoredDataset(path).split("train"))

    old = shared(path := written(tmp_path / "d"))
    assert old is shared(path)
    shutil.rmtree(path)
    assert old is not shared(written(path, seed=1))
