import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.pipelines.sources.lists import user_array
from support import stored

ARRAYS = {"train": (np.eye(4), [0, 1, 0, 1]), "test": (np.eye(4)[:2], [0, 1])}
# A line for each value, and what stands above them.
LAYOUTS = [
    ("{value}", ""),
    (" {value} \r\n", ""),
    ('"{value}"', ""),
    ("{value};;", ""),
    ("{place},{value}", ""),
    ("{place},{value}", ",0\n"),
    ('"{from_one}","{value}"', '"","x"\n'),
]
NUMBER_LAYOUTS = [
    ("{value:.18e}", "# rows\n"),
    ("{value}.0", ""),
    ('"{value:,}"', "Saved rows\n\nrow\n"),
]


def saved(folder, values, layout, encoding="utf-8"):
    line, head = layout
    lines = [line.format(value=v, place=n, from_one=n + 1) for n, v in enumerate(values)]
    path = folder / "list.txt"
    path.write_bytes((head + "\n".join(lines)).encode(encoding))
    return path


@given(
    st.lists(st.integers(0, 10**9), min_size=3, max_size=9),
    st.sampled_from(LAYOUTS + NUMBER_LAYOUTS),
)
def test_numbers_are_read_however_they_were_saved(tmp_path_factory, numbers, layout):
    found = user_array(saved(tmp_path_factory.mktemp("list"), numbers, layout), "--rows")
    assert (found.dtype, found.tolist()) == (np.int64, numbers)


@given(
    st.lists(st.sampled_from(["São Paulo", "Paris, TX", "€", "7", "NA", "1.5"]), max_size=9),
    st.sampled_from(LAYOUTS),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_names_are_read_however_they_were_saved(tmp_path_factory, names, layout, encoding):
    names = ["Oslo", "Oslo", *names]
    path = saved(tmp_path_factory.mktemp("list"), names, layout, encoding)
    assert user_array(path, "path=").tolist() == names


def test_a_list_may_be_packed(file):
    np.save(array := io.BytesIO(), [4, 2])
    for content in (array.getvalue(), b"4\n2\n"):
        assert user_array(file("rows.gz", gzip.compress(content)), "--rows").tolist() == [4, 2]


@pytest.mark.parametrize("damaged", ["NaN", "inf", "#REF!", "about 3", "2.5"])
def test_a_damaged_first_row_is_not_taken_for_a_title(convert, file, damaged):
    with pytest.raises(FedtfError, match=f"whole numbers.*has '{damaged}'"):
        convert(ARRAYS, rows=file("rows.txt", f"{damaged}\n0\n1\n"))


def test_owners_that_are_spelt_two_ways_are_refused_until_the_user_decides(convert, file):
    train = file("train.txt", "Oslo\nBogot\u00e1\nBogota\u0301\nOslo\n")
    test = file("test.txt", "oslo\nOslo\n")
    partition = f"file:path={train},test={test}"
    with pytest.raises(FedtfError, match="both 'Oslo' and 'oslo'"):
        convert(ARRAYS, partition=partition)
    for choice, clients in (("fold", [1, 1]), ("keep", [2, 1])):
        out = convert(ARRAYS, partition=f"{partition},letter_case={choice}")
        assert stored(out).clients.tolist() == [1, 0, 0, 1]
        assert stored(out, "test").clients.tolist() == clients


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("site\na\nb\na\nb", "gives 5 owners.*If 'site' is a heading"),
        ('"p7";"a"\n"p8";"b"\n"p9";\n"p3";"b"', "several columns"),
        ("0 5\n1 3\n2 5\n3 3", "several columns, as in '3 3'"),
        ("p7,a\np8,b\np9,a\np3,b", "several columns, as in 'p3,b'"),
    ],
)
def test_a_doubtful_list_of_owners_says_why(convert, file, content, message):
    with pytest.raises(FedtfError, match=message):
        convert({"train": ARRAYS["train"]}, partition=f"file:path={file('a.txt', content)}")


def test_na_is_an_owner_only_once_the_user_says(convert, file):
    owners = file("a.txt", "EU\nNA\nNA\nNA")
    partition, arrays = f"file:path={owners}", {"train": ARRAYS["train"]}
    with pytest.raises(FedtfError, match="has the owner 'NA'"):
        convert(arrays, partition=partition)
    assert stored(convert(arrays, partition=f"{partition},na=keep")).clients.tolist() == [
        0,
        1,
        1,
        1,
    ]


def test_owners_keep_their_leading_zeros(convert, file):
    def partition(train, test):
        return f"file:path={file('a.txt', train)},test={file('b.txt', test)}"

    out = convert(ARRAYS, partition=partition("001\n002\n001\n002", "002\n003b"))
    assert stored(out, "test").clients.tolist() == [1, 2]
    for lists in (("007\n7\n7\n7", "7\n7"), ("site\n007\n007\n007\n007", "7\n7")):
        with pytest.raises(FedtfError, match="both '007' and '7'"):
            convert(ARRAYS, partition=partition(*lists))
