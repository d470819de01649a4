from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.pipelines.partitioners.owners import ByFile
from fedtf.pipelines.planning.classes import class_named
from fedtf.pipelines.planning.holdouts import rows_in_proportion, whole_groups
from fedtf.pipelines.sources import CIFAR10_PAIRS
from support import stored

X = np.arange(200.0)[:, None]
NAMES = np.array(["pear", "apple", "fig", "apple"])[np.arange(200) % 4]
ARRAYS = {"train": (X, NAMES)}


def rows(out):
    return [stored(out, split).rows.tolist() for split in ("train", "validation", "test")]


def test_classes_named_by_numbers_are_not_mixed_up_with_their_places(convert):
    from_one = {"train": (X, np.arange(200) % 3 + 1)}
    assert stored(convert(from_one, classes=[1, 3])).schema.class_names == ("1", "3")
    with pytest.raises(FedtfError, match="Choose from: 1, 2, 3"):
        convert(from_one, classes=[0, 1])


@pytest.mark.parametrize(
    ("wanted", "names", "meant"),
    [
        ("1.0", "1 10", "1"),
        ("-1", "0 1 2", None),
        ("3", "1 2 5 7", None),
        ("A-", "A B", None),
        ("a", "A- A", "A"),
        ("1", "cat dog", "dog"),
        ("t_shirt", "T-shirt coat", "T-shirt"),
    ],
)
def test_a_class_is_never_taken_for_another(wanted, names, meant):
    with nullcontext() if meant else pytest.raises(FedtfError, match="Unknown class"):
        assert class_named(wanted, names.split()) == meant


def test_labels_that_training_lacks_are_counted_or_refused_if_of_another_kind(convert, file):
    out = convert({"train": (X, np.arange(200) % 3 + 1), "test": (X[:6], np.arange(6) % 3)})
    assert "1 class in 2 test rows unseen in training, such as '0'" in str(out)
    with pytest.raises(FedtfError, match="apple, fig, pear in training, and 0, 1 in the test"):
        convert(ARRAYS | {"test": (X[:6], np.arange(6) % 2)})


def test_balance_passes_over_a_number_that_no_class_has(convert):
    out = convert(
        {"train": (X, np.array([0, 1, 3, 3])[np.arange(200) % 4])}, limit=31, balanced=True
    )
    assert np.bincount(stored(out).y).tolist() == [10, 10, 0, 11]


def test_held_out_quantities_follow_a_function_that_goes_by_them(convert):
    labels = np.where(X[:, 0] % 2, X[:, 0] + 999.5, -X[:, 0])
    out = convert({"train": (X, labels)}, test=0.2, clients=2, partition=lambda y, *_: y > 0)
    assert stored(out, "test").clients.tolist() == (stored(out, "test").y > 0).tolist()


@given(st.integers(0, 999))
def test_whole_sites_are_held_out_near_the_size_that_is_asked_for(seed):
    sites = np.repeat(np.arange(4), [450, 50, 50, 50])
    assert whole_groups(sites, sites, 100, np.random.default_rng(seed)).sum() == 100


@given(st.integers(0, 999))
def test_sites_that_each_number_their_patients_from_one_all_give_their_share(seed):
    patients = np.concatenate([np.arange(100), np.arange(50), np.arange(10)])
    sites = np.repeat(np.arange(3), [100, 50, 10])
    held = whole_groups(patients, sites, 32, np.random.default_rng(seed))
    assert np.abs(np.bincount(sites[held], minlength=3) - [20, 10, 2]).max() <= 1


def test_classes_are_relabelled_in_order_of_name_and_set_the_statistics(convert):
    for classes in ("Pear,fig", [1, 2]):
        out = convert(ARRAYS, classes=classes)
        found = stored(out)
        assert found.schema.class_names == ("fig", "pear")
        assert np.array(found.schema.class_names)[found.y].tolist() == NAMES[::2].tolist()
        assert '"mean": [\n   99.0' in (out.path / "manifest.json").read_text()


def test_the_cifar_pairs():
    assert len(CIFAR10_PAIRS) == 15
    assert CIFAR10_PAIRS["cifar10deau"] == ("automobile", "deer")
    assert {len(pair) for pair in CIFAR10_PAIRS.values()} == {2}


def test_holdouts_are_stratified_disjoint_and_drawn_before_limits(convert):
    out = convert(ARRAYS, test=0.2, validation=20)
    train, validation, test = rows(out)
    assert sorted(train + validation + test) == [*range(200)]
    assert np.bincount(stored(out, "test").y).tolist() == [20, 10, 10]
    limited = convert(
        ARRAYS, test=0.2, validation=20, limit=30, test_limit=9, balanced=True, clients=3
    )
    assert rows(limited)[1] == validation
    assert set(rows(limited)[0]) < set(train)
    assert [np.bincount(stored(limited, s).y).tolist() for s in ("train", "test")] == [
        [10] * 3,
        [3] * 3,
    ]
    assert max(stored(convert(ARRAYS, limit=20)).rows) > 100


@pytest.mark.parametrize("size", [1, 2, 10, 20])
def test_owners_of_one_size_do_not_all_hold_out_the_same_class(convert, size):
    owners = ByFile(np.arange(200) // size)
    out = convert(
        {"train": (X, np.arange(200) % 2)}, test=0.5 if size < 10 else 0.1, partition=owners
    )
    zeros, ones = np.bincount(stored(out, "test").y, minlength=2)
    assert abs(zeros - ones) <= 4


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), min_size=2), st.data())
def test_each_owner_holds_out_its_share_and_that_of_each_class(rows, data):
    labels, owners = np.array(rows).T
    count, seed = data.draw(st.integers(1, len(rows) - 1)), data.draw(st.integers(0, 99))
    held = rows_in_proportion(labels, owners, count, np.random.default_rng(seed))
    assert len(set(held)) == len(held) == count
    for owner in set(owners):
        own, given_up = labels[owners == owner], labels[held][owners[held] == owner]
        assert abs(len(given_up) - len(own) * count / len(rows)) < 1
        due = np.bincount(own, minlength=4) * len(given_up) / len(own)
        assert (abs(np.bincount(given_up, minlength=4) - due) < 1).all()


def test_saved_rows_are_selected_exactly(convert, tmp_path):
    first = convert(ARRAYS, test=30, validation=20, limit=50)
    train, validation, test = rows(first)
    np.save(tmp_path / "rows.npy", train)
    again = convert(
        ARRAYS, rows=tmp_path / "rows.npy", validation_rows=validation, test_rows=test, seed=9
    )
    assert rows(again) == [train, validation, test]


@pytest.mark.parametrize("partition", ["iid", "column:name=site"])
def test_a_group_stays_in_one_split_and_is_no_feature(convert, file, partition):
    lines = [f"p{n // 5},s{n // 50},{n},{n % 2}" for n in range(200)]
    source = file("t.csv", "\n".join(["patient,site,x,label", *lines]))
    out = convert(
        "csv", source=source, group="patient", test=0.2, validation=0.1, partition=partition
    )
    patients = [{row // 5 for row in split} for split in rows(out)]
    assert list(map(len, patients)) == [28, 4, 8]
    assert stored(out).schema.column_names == (("site", "x") if partition == "iid" else ("x",))
    if partition != "iid":
        assert np.bincount(stored(out, "test").clients).tolist() == [10] * 4
    with pytest.raises(FedtfError, match="'p0' has rows in train and test"):
        convert(
            "csv",
            source=source,
            test_source=file("u.csv", "patient,site,x,label\np0,s0,1,0"),
            group="patient",
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 180, "balanced": True}, "class 'fig', which has 50"),
        ({"classes": "plum"}, "Choose from: apple, fig, pear"),
        ({"test": 200}, "leaving no training"),
        ({"test": 1.5}, "fraction below 1"),
        ({"test_limit": 5}, "needs a test split"),
        ({"rows": [1, 999]}, "row 999"),
        ({"rows": [1, 7, 7]}, "row 7 more than once"),
        ({"rows": [1.0, 2.5]}, "whole numbers.* 2.5"),
        ({"rows": []}, "--rows is empty"),
        ({"rows": "absent.txt"}, "--rows cannot be read.*absent.txt"),
        ({"rows": [1, 2], "validation_rows": [2]}, "overlap"),
        ({"drop": "a"}, "does not apply"),
        ({"clients": 0}, "--clients"),
    ],
)
def test_a_bad_selection_says_why(convert, options, message):
    with pytest.raises(FedtfError, match=message):
        convert(ARRAYS, **options)


@pytest.mark.parametrize("seed", range(4))
def test_one_large_group_does_not_spoil_the_size_of_a_holdout(convert, file, seed):
    rows = "".join(f"{n % 9},g{max(0, n // 10 - 4)},{n % 2}\n" for n in range(100))
    out = convert("csv", source=file("t.csv", "x,g,label\n" + rows), group="g", test=0.2, seed=seed)
    assert len(stored(out, "test").y) == 20


@pytest.mark.parametrize("seed", range(4))
def test_a_small_site_does_not_make_up_for_a_large_one_s_groups(convert, file, seed):
    sizes = {"big": [100] * 8, "small": [6] * 5}
    rows = "".join(f"{s},{s}{g},1,0\n" * n for s in sizes for g, n in enumerate(sizes[s]))
    options = {"partition": "column:name=site", "group": "g", "test": 0.2, "seed": seed}
    out = convert("csv", source=file("t.csv", "site,g,x,label\n" + rows), **options)
    assert np.count_nonzero(stored(out).clients) >= 18
