"""Which split a file or an array goes to, by its name."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedtf
from fedtf import FedtfError
from fedtf.pipelines.partitioners.file_names import clients_of
from fedtf.pipelines.sources.split_doubts import doubt_about
from fedtf.pipelines.sources.splits import splits_of_files
from support import stored

X, Y = np.arange(12).reshape(6, 2), np.arange(6) % 2


@pytest.fixture
def folder(file, tmp_path):
    """Files of one row each, whose value is the file's place among `names`."""

    def write(names):
        for place, name in enumerate(names.split()):
            file(name, f"x,label\n{place},0\n")
        return tmp_path / "in"

    return write


@pytest.mark.parametrize(
    "names",
    [
        "TrainData.csv TestData.csv",
        "trainset.csv testset.csv",
        "train.csv hold_out.csv",
        "train.csv eval.csv",
        "adult.data adult.test",
        "SPECT.train SPECT.test",
        "train_val.csv test_holdout.csv",
        "TrainValencia.csv TestValencia.csv",
        "train_val_2023.csv final_test_set.csv",
        "optdigits.tra optdigits.tes",
        "train_delays_train.csv train_delays_test.csv",
        "train/rows.csv test/rows.csv",
    ],
)
def test_test_rows_are_not_pooled_with_training_rows(convert, folder, names):
    source = folder(names)
    for location in (source, source / ("*/*" if "/" in names else "*")):
        out = convert("csv", source=location)
        assert (stored(out).x.tolist(), stored(out, "test").x.tolist()) == ([[0]], [[1]])


@pytest.mark.parametrize("names", ["data.csv test.csv", "train.csv test.csv full.csv"])
def test_a_file_of_no_split_beside_one_that_is_held_out_is_refused(convert, folder, names):
    with pytest.raises(FedtfError, match=r"test.csv is named for the test split, and .* for none"):
        convert("csv", source=folder(names))


@pytest.mark.parametrize(
    ("names", "doubt"),
    [
        ("train.csv full.csv", "full.csv for none"),
        ("train.csv testdf.csv testdf2.csv", "testdf.csv may hold held-out"),
        ("mnisttrain.csv mnisttest.csv", "mnisttest.csv may hold held-out"),
        ("a_trn.csv a_tst.csv", "a_tst.csv may hold held-out"),
        ("tr/a.csv te/a.csv", "te/a.csv may hold held-out"),
        ("a_tr.csv a_va.csv a_te.csv b_tr.csv", "a_te.csv may hold held-out"),
        ("mnisttrain.csv mnistval.csv", "mnistval.csv may hold held-out"),
        ("a.csv a_tst.csv", "a_tst.csv may hold held-out"),
        ("train_val_2020.csv val_2020.csv test.csv", "may hold the rows of .*/val_2020.csv"),
        ("train.csv trainval.csv test.csv", "may hold the rows of .*/train.csv"),
        ("train.csv val.csv trainval.csv test.csv", "trainval.csv may hold the rows of .*val.csv"),
        ("train_val.csv dev.csv", "train_val.csv may hold the rows of .*dev.csv"),
    ],
)
def test_rows_that_may_be_held_out_are_not_trained_on(convert, folder, names, doubt):
    with pytest.raises(FedtfError, match=doubt):
        convert("csv", source=folder(names))


@pytest.mark.parametrize(
    "names",
    [
        "contest.csv latest.csv",
        "dev1.csv dev2.csv",
        "Train-Station.csv Harbour.csv Market.csv",
        "en.csv te.csv tr.csv",
        "LA.csv Laval.csv kitchen.csv kitchen_scale.csv",
        "Trnava.csv Pitesti.csv strain.csv intestine.csv",
    ],
)
def test_other_files_are_all_training_rows(convert, folder, names):
    assert len(stored(convert("csv", source=folder(names))).y) == len(names.split())


@pytest.mark.parametrize("form", ["{site}/{split}.csv", "{split}/{site}.csv", "{site}_{split}.csv"])
def test_a_word_in_a_site_s_name_chooses_no_split(convert, folder, form):
    sites = ["Dev", "Paris", "Val-de-Marne"]
    names = (form.format(site=site, split=split) for split in ("train", "test") for site in sites)
    source = folder(" ".join(names))
    train, test = (source / form.format(site="*", split=split) for split in ("train", "test"))
    for sources in ({"source": source}, {"source": train, "test_source": test}):
        out = convert("csv", **sources, partition="per_file")
        assert fedtf.load(out).client_names == sites
        for split, values in (("train", [0, 1, 2]), ("test", [3, 4, 5])):
            assert stored(out, split).x.ravel().tolist() == values
            assert stored(out, split).clients.tolist() == [0, 1, 2]


@pytest.mark.parametrize("others", ["val.csv holdout_test.csv", "eval/val.csv eval/test.csv"])
def test_a_plain_word_for_a_split_outweighs_eval_and_holdout(others):
    assert splits_of_files(["train.csv", *others.split()]) == ["train", "validation", "test"]


@pytest.mark.parametrize(
    "layout",
    [
        "Paris/train.csv:train Val-de-Marne/train.csv:train test.csv:test",
        "75/train.csv:train 75/test.csv:test Val-Oise/train.csv:train Val-Oise/test.csv:test",
        "train_val/train.csv:train train_val/val.csv:validation test.csv:test",
        "train/train.csv:train train/dev.csv:validation test.csv:test",
        "train.csv:train test/val.csv:validation test/test.csv:test",
        "train_val.csv:train final_test.csv:test",
    ],
)
def test_of_two_words_the_one_that_tells_the_files_apart_counts(layout):
    paths, splits = zip(*(entry.split(":") for entry in layout.split()))
    assert splits_of_files(paths) == list(splits)


def test_train_val_is_no_part_of_a_client_s_name(convert, folder):
    source = folder("oslo_train_val.csv oslo_test.csv rome_train_val.csv rome_test.csv")
    assert fedtf.load(convert("csv", source=source, partition="per_file")).client_names == [
        "oslo",
        "rome",
    ]


@given(
    st.sampled_from(["{site}/{split}.csv", "{split}/{site}/part-0.csv", "{split}_{site}.csv.gz"]),
    st.sets(st.sampled_from(["Anna", "Dev", "TestValley", "Val-de-Marne", "75"]), min_size=1),
    st.sampled_from([("train", "val", "test"), ("training", "eval", "test")]),
)
def test_each_site_s_files_go_to_their_splits_and_to_one_client(form, sites, words):
    files = {
        form.format(site=site, split=word): (site, split)
        for site in sorted({"Oslo", *sites})
        for word, split in zip(words, ("train", "validation", "test"))
    }
    splits = dict(zip(files, splits_of_files(list(files))))
    assert doubt_about(splits, False) is None
    assert {path: (client, splits[path]) for path, client in clients_of(splits).items()} == files


def test_a_path_that_may_mean_either_of_two_splits_is_refused(convert, folder):
    with pytest.raises(FedtfError, match=r"dev/train\.csv is named for more than one split"):
        convert("csv", source=folder("dev/train.csv val/test.csv"))


def test_a_file_that_is_not_read_is_named_unless_a_glob_chose_it(convert, folder):
    source = folder("x.data x.valid x.test a.out b.out README x.names")
    out = convert("csv", source=source)
    assert stored(out, "validation").x.tolist() == [[1]]
    assert "Did not read a.out, b.out." in str(out)
    assert stored(convert("csv", source=source / "*.out")).x.size == 2


@given(st.lists(st.sampled_from(["train", "test", "dev", "eval", "home", "Val"])).map("/".join))
def test_the_folders_above_never_choose_a_split(above):
    names = [f"/{above}/{name}" for name in ("train/dev.csv", "eval/a.csv", "test/b.csv")]
    assert splits_of_files(names) == ["train", "validation", "test"]


@pytest.mark.parametrize(
    ("names", "split"),
    [
        ("x y x_test y_test", "test"),
        ("X_train y_train X_dev y_dev", "validation"),
        ("train-data train-labels testing-data testing-labels", "test"),
        ("trainX trainY evalX evalY", "test"),
    ],
)
def test_no_split_of_an_npz_is_lost(convert, npz, names, split):
    out = convert("npz", source=npz("a.npz", **dict(zip(names.split(), (X, Y, -X, Y)))))
    assert (stored(out).x.tolist(), stored(out, split).x.tolist()) == (X.tolist(), (-X).tolist())


def test_an_npz_s_label_may_be_named_as_its_training_array_is(convert, npz):
    source = npz("a.npz", x_train=X, sex_train=Y, x_test=X, sex_test=1 - Y)
    assert stored(convert("npz", source=source, label="sex_train"), "test").y[0] == 1


def test_an_npz_given_as_the_test_source_never_adds_training_rows(convert, npz):
    both = npz("both.npz", x_train=X, y_train=Y, x_test=X[4:], y_test=Y[4:])
    for test_source in (both, npz("other.npz", x_train=X[4:], y_train=Y[4:])):
        out = convert("npz", source=both, test_source=test_source)
        assert (len(stored(out).y), stored(out, "test").x.tolist()) == (6, X[4:].tolist())
    with pytest.raises(FedtfError, match="are the same"):
        convert("npz", source=test_source, test_source=test_source)


def test_y_is_the_label_and_what_is_left_out_is_named(convert, npz):
    out = convert("npz", source=npz("a.npz", labels=1 - Y, x=X, y=Y))
    assert stored(out).y.tolist() == Y.tolist()
    assert "a.npz: left out labels." in str(out)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("arr_0 arr_1 arr_2 arr_3", "more than two arrays without names"),
        ("data features y", "both data and features"),
        ("x_train y_train rows_test y_test", "needs arrays named"),
        ("x_train y_train site_train x_test y_test", "lacks site_test"),
    ],
)
def test_an_npz_whose_names_are_unclear_is_refused(convert, npz, names, message):
    source = npz("a.npz", **dict.fromkeys(names.split(), Y))
    with pytest.raises(FedtfError, match=message):
        convert("npz", source=source, group="site" if "site" in names else None)


def test_libsvms_whole_file_is_not_pooled_with_its_own_parts(convert, file):
    source = file("dna", "1 1:2\n").parent
    file("dna.t", "1 1:2\n")
    assert len(stored(convert("libsvm", source=source), "test").y) == 1
    file("dna.tr", "1 1:2\n")
    with pytest.raises(FedtfError, match="dna for none"):
        convert("libsvm", source=source)


def test_tfds_does_not_ignore_a_test_source(convert, tmp_path):
    with pytest.raises(FedtfError, match="--test-source does not apply"):
        convert("tfds:mnist", source=tmp_path, test_source=tmp_path)
