import numpy as np
import pytest

import fedtf
from fedtf import FedtfError
from fedtf.pipelines.partitioners.owners import ByFile
from fedtf.records.dataset import StoredDataset
from support import ROOT, images, stored

TABLE = "site,age,smoker,price,kind\n" + "".join(
    f"{'cab'[n % 3]},{n or ''},{'yn'[n % 2]},{1_700_000_000 + n},{('cat', 'emu')[n % 5 > 2]}\n"
    for n in range(60)
)


def rows(path, split="train"):
    found = stored(path, split)
    return sorted(zip(map(tuple, found.x.tolist()), found.y.tolist()))


@pytest.mark.parametrize("name", ["fedtf", "tfds:any"])
@pytest.mark.parametrize("options", [{"label": "kind"}, {"label": "price", "task": "regression"}])
def test_another_partition_keeps_every_row_split_and_name(convert, file, name, options):
    first = convert("csv", source=file("t.csv", TABLE), test=0.2, missing="mean", **options)
    second = convert(name, source=first, clients=4)
    assert stored(second).schema == stored(first).schema
    assert all(rows(second, split) == rows(first, split) for split in ("train", "test"))
    assert np.array_equal(stored(second).x, stored(first).x)  # In the order of `source_rows`.
    assert set(stored(second).clients) == {0, 1, 2, 3}


def test_named_clients_can_be_kept_while_rows_are_held_out(convert, file):
    first = convert(
        "csv",
        source=file("t.csv", TABLE),
        label="kind",
        missing="drop",
        partition="column:name=site",
    )
    second = convert("fedtf", source=first, partition="column:name=client", test=0.2)
    assert StoredDataset(second).manifest.client_names == ["a", "b", "c"]
    for found in (stored(second, "train"), stored(second, "test")):
        assert found.clients.tolist() == [(2, 0, 1)[age % 3] for age in found.x[:, 0]]


def test_saved_rows_and_owners_count_as_in_the_first_source(convert):
    first = convert(
        {"train": (np.arange(40)[:, None], np.arange(40) % 2)}, clients=3, rows=range(5, 39)
    )
    with pytest.raises(FedtfError, match="34 owners, and source_rows reach 38"):
        convert("fedtf", source=first, partition=ByFile(np.arange(34) % 2))
    second = convert(
        "fedtf", source=first, test_rows=[8, 27], partition=ByFile(np.arange(40) // 10)
    )
    assert stored(second, "test").x.ravel().tolist() == [8, 27]
    assert stored(second).clients.tolist() == (stored(second).x.ravel() // 10).tolist()
    with pytest.raises(FedtfError, match="is being read"):
        fedtf.convert("fedtf", first, source=first, limit=10, overwrite=True)


def test_images_keep_their_shape_and_damage_is_named(convert):
    first = convert({"train": images(40)}, clients=2)
    assert stored(convert("fedtf", source=first, classes="0,1")).schema.shape == (8, 8, 3)
    next(first.path.glob("*tfrecord*")).write_bytes(b"")
    with pytest.raises(FedtfError, match="damaged"):
        convert("fedtf", source=first)
    with pytest.raises(FedtfError, match="not a fedtf dataset"):
        convert("fedtf", source=ROOT / "docs")


def test_what_is_made_from_a_dataset_still_knows_that_na_is_missing(convert, file, tmp_path):
    source = file("t.csv", TABLE.replace(",y,", ",NA,", 1))
    whole = convert("csv", source=source, label="kind", na="missing", missing="mean")
    site = fedtf.load(
        fedtf.export(convert("fedtf", source=whole), 0, tmp_path / "site")
    ).preprocessor()
    row = {"site": ["a"], "age": [1], "price": [1]}
    np.testing.assert_array_equal(site(row | {"smoker": ["NA"]}), site(row | {"smoker": [""]}))
