"""Short files share a block, and each may be a client."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedtf
from fedtf import FedtfError
from fedtf.pipelines.partitioners.file_names import clients_of
from support import stored

ROWS = {"csv": "{0},{1}\n", "libsvm": "{1} 1:{0}\n"}


def rows(numbers, kind="csv"):
    return "x,label\n" * (kind == "csv") + "".join(ROWS[kind].format(n, n % 2) for n in numbers)


def test_files_saved_in_different_ways_keep_their_own_reading(convert, file):
    contents = [
        "x;kind;label\n1;a;0\n2;b;1",
        "x;kind;label\n3,5;b;0\n",
        "x;kind;label\n",
        "x;kind;label\n---;---;---\n4.25;c;1\n",
        gzip.compress(b'x;kind;label\n5;"a\nb";0\n'),
        "x;kind;label\r\n6;é;1\r\n".encode("utf-16"),
        "label,x,kind\n0,7,a\n",
    ]
    paths = [file(f"{n}.csv", content) for n, content in enumerate(contents)]
    out = convert("csv", source=paths[0].parent, categorical="kind")
    table = stored(out)
    found = [(x, table.schema.categories[1][int(kind)]) for x, kind in table.x.tolist()]
    assert found == list(zip([1, 2, 3.5, 4.25, 5, 6, 7], ["a", "b", "b", "c", "a\nb", "é", "a"]))


@pytest.mark.parametrize(
    ("kind", "middle", "message"),
    [
        ("csv", "x,label\n4,0\n\n,1\n", "line 4: column 'x' is missing"),
        ("csv", 'x,label\n4,0\n5,"1\n', "line 3: a quote is not closed"),
        ("csv", "x,label\n4,0\n9007199254740993,1\n0.5,1\n", "line 3: column 'x' has whole"),
        ("libsvm", "0 1:4\n\n1 1:x\n", "line 3: expected index:value"),
        ("libsvm", "0 1:4\n1 1:nan\n", "line 2: column '1' is missing"),
    ],
)
def test_an_error_names_its_own_file_and_line(convert, file, kind, middle, message):
    file("a.txt", rows([1, 2, 3], kind)), file("c.txt", rows([7, 8], kind))
    with pytest.raises(FedtfError, match=f"b.txt, {message}"):
        convert(kind, source=file("b.txt", middle).parent)


@pytest.mark.parametrize("name", ["a.csv", "z.csv"])
def test_a_column_of_only_some_files_can_be_dropped(convert, file, name):
    file(name, "Remarks,x,label\nlate,1,0\n")
    source = file("m.csv", rows([2, 3])).parent
    with pytest.raises(FedtfError, match=r"m\.csv lacks the column 'Remarks'.*--drop"):
        convert("csv", source=source)
    out = convert("csv", source=source, drop="remarks")
    assert sorted(stored(out).x.ravel()) == [1, 2, 3]
    assert "Dropped 1 column: Remarks" in str(out)


def test_totals_are_found_at_the_end_of_any_file(convert, file):
    file("a.csv", "x,label\n1,yes\n2,no\n3,yes\n6,Total\n")
    with pytest.raises(FedtfError, match=r"a\.csv, line 5 sums up"):
        convert("csv", source=file("b.csv", "x,label\n10,yes\n").parent)


@pytest.mark.parametrize("blocks", [None, "small_blocks"])
@pytest.mark.parametrize("kind", ROWS)
def test_each_file_is_a_client(convert, file, request, kind, blocks):
    if blocks:
        request.getfixturevalue(blocks)
    owned = {
        "train": {"site-2": range(60), "site-10": range(60, 63), "site-11": [70]},
        "test": {"site-2": [80, 81], "site-10": [], "site-11": [90]},
    }
    for split, sites in owned.items():
        for site, numbers in sites.items():
            if numbers:
                folder = file(f"{split}/{site}.txt", rows(numbers, kind)).parent.parent
    out = convert(kind, source=folder, partition="per_file")
    for split, sites in owned.items():
        found = stored(out, split)
        assert list(fedtf.load(out, split).client_names) == list(sites)
        for client, numbers in enumerate(sites.values()):
            assert sorted(found.x[found.clients == client, 0]) == list(numbers)


def test_arrays_have_no_files(convert):
    with pytest.raises(FedtfError, match="per_file takes the files of csv"):
        convert({"train": ([[1.0], [2.0]], [0, 1])}, partition="per_file")


LAYOUTS = [
    "/d/{split}/{site}.csv",
    "/d/{site}/{split}.csv",
    "/d/{site}_{split}.csv.gz",
    "/d/{split}-{site}.tsv",
    "{site}.{split}",
    "/d/{site}/{split}/rows.csv",
    "/{split}ing_disk/{site}/rows.csv",
    "gs://d/all.zip/{site} {split}.CSV",
]


@given(
    st.sampled_from(LAYOUTS),
    st.lists(st.from_regex(r"(a|ab|b-a|v1\.)[0-9]{1,2}", fullmatch=True), min_size=2, unique=True),
    st.integers(1, 5),
)
def test_a_clients_files_share_its_name(layout, sites, tested):
    files = {"train": sites, "test": sites[:tested]}
    paths = {layout.format(split=s, site=site): (s, site) for s in files for site in files[s]}
    found = clients_of({path: split for path, (split, _) in paths.items()})
    assert found == {path: site for path, (_, site) in paths.items()}


def test_unseen_clients_may_be_held_out():
    splits = {"d/train/a.csv": "train", "d/test/A.csv": "test", "d/test/b.csv": "test"}
    assert list(clients_of(splits).values()) == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"d/train/a.csv": "train", "d/train/b.csv": "train", "d/test.csv": "test"}, "for none"),
        ({"d/oslo.csv": "train", "d/Oslo.tsv": "train"}, "the same client"),
    ],
)
def test_doubtful_names_are_refused(splits, message):
    with pytest.raises(FedtfError, match=message):
        clients_of(splits)
