import bz2
import gzip
import tempfile
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.datasets import dump_svmlight_file, load_svmlight_file, load_svmlight_files

import fedtf
from fedtf import FedtfError
from support import libsvm_text, stored

CLEAN = "+1 1:0.5 3:-2\n-1\n-1 2:1e-3\n"


@settings(max_examples=25)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=12),
        elements=st.just(0) | st.floats(-1e9, 1e9),
    ),
    st.booleans(),
)
def test_it_agrees_with_scikit_learn_at_any_cut(x, zero_based):
    x[0, -1] = 1
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("fedtf.pipelines.sources.base.BLOCK_BYTES", 40),
    ):
        dump_svmlight_file(
            x, np.arange(len(x)) + 0.5, f"{folder}/t", zero_based=zero_based, comment="hi"
        )
        expected, labels = load_svmlight_file(f"{folder}/t")
        found = stored(fedtf.convert("libsvm", f"{folder}/out", source=f"{folder}/t", clients=1))
    np.testing.assert_array_equal(found.x, expected.toarray())
    np.testing.assert_array_equal(found.y, labels)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", " \r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", ";").replace(".", ","),
        CLEAN.replace("\n", "  # 9:9\n\n"),
        CLEAN.replace("+1", "1.0 qid:7"),
        "Survey data, saved 2024\n\n" + CLEAN,
        bz2.compress(CLEAN.encode()),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rows(convert, file, content):
    found = stored(convert("libsvm", source=file("t", content)))
    assert found.x.tolist() == [[0.5, 0, -2], [0, 0, 0], [0, 0.001, 0]]
    assert (found.schema.class_names, found.y.tolist()) == (("-1", "1"), [1, 0, 0])


def test_labels_may_be_words_and_the_test_file_may_be_wider(convert, file):
    out = convert(
        "libsvm", source=file("a", "cat 1:1\ndog 2:1\n"), test_source=file("b", "dog 4:7\n")
    )
    assert stored(out).x.tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]
    assert stored(out, "test").schema.class_names == ("cat", "dog")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:", "expected index:value"),
        ("1 2:x", "expected index:value"),
        ("1 -1:3", "expected index:value"),
        ("1 3:1 3:2", "must rise"),
        ("1 99999999999:1", "past the limit"),
        ("2:1 3:1", "expected a label"),
        ("1,2 3:1", "expected a label"),
        ("1 3:nan", "missing"),
    ],
)
def test_a_bad_line_is_named(convert, file, small_blocks, line, message):
    for content in ((CLEAN * 20 + line).encode(), bz2.compress((CLEAN * 20 + line).encode())):
        with pytest.raises(FedtfError, match=f"t, line 61: .*{message}"):
            convert("libsvm", source=file("t", content))


def test_a9a_and_epsilon_are_what_scikit_learn_reads(convert, real):
    for name, files in (
        ("libsvm", ["a9a", "a9a.t"]),
        ("epsilon", ["epsilon_normalized.bz2", "epsilon_normalized.t.bz2"]),
    ):
        out = convert(name, source=real / name, clients=3)
        expected = load_svmlight_files([str(real / name / file) for file in files])
        for split, x, y in zip(("train", "test"), expected[::2], expected[1::2]):
            np.testing.assert_array_equal(stored(out, split).x, x.toarray())
            np.testing.assert_array_equal(stored(out, split).y, y > 0)


@pytest.mark.parametrize("column", ["0", "4", "-1"])
def test_a_partition_needs_an_index_that_the_source_has(convert, file, column):
    source = file("t.txt", "0 1:1 3:5\n1 2:1\n")
    with pytest.raises(FedtfError, match="Give a LIBSVM index, from 1 to 3"):
        convert("libsvm", source=source, partition=f"feature:column={column}", clients=2)
    found = stored(convert("libsvm", source=source, partition="feature:column=3", clients=2))
    assert found.clients.tolist() == [1, 0]


def test_files_of_weights_beside_the_rows_are_no_rows(convert, file):
    file("b.train.weight", "1\n" * 12)
    source = file("b.train", "0 1:2\n" * 12).parent
    assert len(stored(convert("libsvm", source=source)).y) == 12
    file("train-labels.txt", "1\n" * 12)
    with pytest.raises(FedtfError, match=r"labels\.txt has no index:value"):
        convert("libsvm", source=source)


def test_a_folder_s_copies_and_versions_are_not_pooled(convert, file):
    rows = b"1 1:2\n0 1:3\n"
    file("a.gz", gzip.compress(rows)), file("a.bz2", bz2.compress(rows))
    folder = file("a.bz2.part", rows).parent
    assert len(stored(convert("libsvm", source=folder)).y) == 2
    file("a.scale", "1 1:0\n0 1:1\n")
    with pytest.raises(FedtfError, match="two versions"):
        convert("libsvm", source=folder)


def test_a_label_is_whole_and_single(convert, file):
    out = convert("libsvm", source=file("a", "C# 1:2 # note\nJava 1:3#note\n"))
    assert (stored(out).schema.class_names, stored(out).x.sum()) == (("C#", "Java"), 5)
    with pytest.raises(FedtfError, match="'0,1', and a row takes one label"):
        convert("libsvm", source=file("b", "0,1 1:2\n1,0 1:3\n"))


def test_a_bz2_file_that_ends_in_zeros_is_named(convert, file):
    packed = bz2.compress(libsvm_text(300).encode())
    with pytest.raises(FedtfError, match="cut or damaged"):
        convert("libsvm", source=file("a.bz2", packed[:9000].ljust(len(packed) + 2**20, b"\0")))
