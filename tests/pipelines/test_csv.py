import bz2
import csv
import gzip
import io
import lzma
import tempfile
import zipfile
from compression import zstd
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedtf
from fedtf import FedtfError
from fedtf.pipelines.sources.dialect import Dialect
from fedtf.pipelines.sources.table import Cell, Table
from fedtf.pipelines.sources.text import Chunk
from support import stored, tar_of

CLEAN = "dose,city,label\n1.5,Zürich,yes\n20,Oslo,no\n-0.25,Zürich,no\n1234.5,Oslo,yes\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def zipped(text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("folder/t.csv", text)
    return content.getvalue()


def lines(change):
    return "".join(change(n, line) + "\n" for n, line in enumerate(CLEAN.splitlines()))


BARS = lines(lambda _, line: f"| {line.replace(',', ' | ')} |")
RULE = "+------+------+-----+\n"
VARIANTS = {
    "markdown.txt": BARS.replace("\n", "\n|---:|:---|:-:|\n", 1),
    "fenced.txt": f"```csv\n{CLEAN}```\n",
    "mysql.txt": RULE + BARS.replace("\n", "\n" + RULE, 1) + RULE + "4 rows in set (0.00 sec)\n",
    "psql.txt": CLEAN.replace(",", " | ").replace("\n", "\n----+----+---\n", 1) + "(4 rows)\n\n",
    "sqlcmd.csv": CLEAN.replace("\n", "\n----,----,-----\n", 1) + "\n(4 rows affected)\n",
    "clean.csv": CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "unfinished.csv": CLEAN.strip(),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows.csv": CLEAN.encode("cp1252"),
    "semicolons.csv": SEMICOLONS,
    "thousands.csv": SEMICOLONS.replace("1234", "1.234"),
    "quoted-thousands.csv": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaces.csv": CLEAN.replace(",", " , "),
    "whitespace.txt": CLEAN.replace(",", "   "),
    "quotes.csv": lines(lambda _, line: '"' + line.replace(",", '", "') + '"'),
    "empty-rows.csv": "\n" + CLEAN.replace("no\n", "no\n,,\n  \n\n"),
    "title.csv": "Trial results, 2024\n\n" + CLEAN,
    "padded-title.csv": "Trial results,,\n,,\n" + CLEAN,
    "excel-hint.csv": "sep=;\n" + SEMICOLONS,
    "index.csv": lines(lambda n, line: f"{n or ''},{line}"),
    "index-twice.csv": lines(lambda n, line: f"{n or ''},{n or 'Unnamed: 0'},{line}"),
    "two-level-index.csv": lines(lambda n, line: f"{n or ''},{n or ''},{line}"),
    "row-names.csv": lines(lambda n, line: f"{n}," * bool(n) + line),
    "trailing.csv": lines(lambda _, line: line + ","),
    "label-case.csv": CLEAN.replace("label", "Label"),
    "joined.csv": CLEAN.replace("no\n-", "no\n\ufeffdose,city,label\n-"),
    "t.csv.gz": gzip.compress(CLEAN.encode()),
    "t.csv.bz2": bz2.compress(CLEAN.encode()),
    "t.csv.xz": lzma.compress(CLEAN.encode()),
    "t.csv.zst": zstd.compress(CLEAN.encode()),
    "t.tar.zst": zstd.compress(tar_of({"t.csv": CLEAN.encode()}, "w")),
    "t.zip": zipped(CLEAN),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_same_rows(convert, file, name):
    found = stored(convert("csv", source=file(name, VARIANTS[name]), label="label"))
    assert found.x.tolist() == [[1.5, 1], [20, 0], [-0.25, 1], [1234.5, 0]]
    assert (found.y.tolist(), found.rows.tolist()) == ([1, 0, 0, 1], [0, 1, 2, 3])
    assert found.schema.column_names == ("dose", "city")
    assert found.schema.categories == ((), ("Oslo", "Zürich"))
    assert found.schema.class_names == ("no", "yes")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("name", ["€", "✓", "北京"])
def test_a_rare_character_is_not_taken_for_another_encoding(convert, file, name, encoding):
    content = f"dose,label\n1,{name}\n2,Rome\n3,Rome\n".encode(encoding)
    assert stored(convert("csv", source=file("t.csv", content))).schema.class_names == (
        "Rome",
        name,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "packed"])
def test_the_first_accent_may_come_late(convert, file, encoding, pack):
    text = "x,label\n" + "1,Bern\n" * 40_000 + "2,Zürich €\n"
    found = stored(convert("csv", source=file("t.csv", pack(text.encode(encoding)))))
    assert found.schema.class_names == ("Bern", "Zürich €")


def test_a_late_cut_character_garbles_no_other(convert, file):
    text = b"x,note,label\n" + b"1,,Bern\n" * 40_000 + b"2,caf\xc3,Z\xc3\xbcrich\n"
    found = stored(convert("csv", source=file("t.csv", text), drop="note"))
    assert found.schema.class_names == ("Bern", "Zürich")


def test_nearly_equal_names_are_matched_unless_two_are(convert, file):
    source = file("a.csv", "g.1,g.2,label\n1,2,0\n")
    out = convert("csv", source=source, test_source=file("b.csv", "G-2,G-1,label\n4,3,0\n"))
    assert stored(out, "test").x.tolist() == [[3, 4]]
    with pytest.raises(FedtfError, match=r"lacks the column 'g\.1'"):
        convert("csv", source=source, test_source=file("b.csv", "g-1,g_1,g.2,label\n4,3,2,0\n"))
    with pytest.raises(FedtfError, match=r"b\.csv lacks the label 'label'"):
        convert("csv", source=source, test_source=file("b.csv", "g.1,g.2\n4,3\n"))


def test_a_repeated_header_is_no_row_unless_it_is_only_numbers(convert, file):
    found = stored(convert("csv", source=file("t.csv", "0,label\n1,yes\n0,label\n0,no\n")))
    assert (found.schema.class_names, found.x.tolist()) == (("no", "yes"), [[1], [0]])
    numbers = file("n.csv", "0,1,2\n0,1,2\n,,\n5.5,6,1\n")
    assert stored(convert("csv", source=numbers, label="2")).x.tolist() == [[0, 1], [5.5, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n" + "0,2,1\n1,1,2\n2,0,0\n" * 8,
        "2019,2020,2021\n" + "1.5,2.5,0\n0.5,1,1\n" * 10,
        "10,20,30\n" + "1.5,2.5,0\n0.5,1,1\n" * 10,
        "city,2020,2021\nOslo,2.5,0\nRome,1,1\n",
    ],
    ids=[
        "a row like pandas's header",
        "a header of years",
        "a header of steps",
        "a header of a word and years",
    ],
)
def test_numbers_that_may_be_a_header_or_a_row_are_an_error(convert, file, text):
    with pytest.raises(FedtfError, match="line 1: these numbers may be a header or a row"):
        convert("csv", source=file("t.csv", text), label="-1")
    named = file("named.csv", "a,b,label\n" + text)
    assert len(stored(convert("csv", source=named, task="regression")).y) == text.count("\n")


def test_a_position_past_the_end_names_the_separator(convert, file):
    with pytest.raises(FedtfError, match=r"no column 2\. Cut at each ';' it has 2, counted from 0"):
        convert("csv", source=file("t.csv", "1;0\n2;1\n"), label="2")


def test_a_year_names_a_column(convert, file):
    source = file("t.csv", "city,2020,2021\nOslo,2.5,0\nRome,1,1\n")
    found = stored(convert("csv", source=source, label="2021"))
    assert (found.schema.column_names, found.y.tolist()) == (("city", "2020"), [0, 1])


@pytest.mark.parametrize("name", ["markdown.txt", "index.csv", "row-names.csv", "trailing.csv"])
def test_a_position_past_a_column_with_no_heading_is_never_guessed(convert, file, name):
    source = file(name, VARIANTS[name])
    assert stored(convert("csv", source=source, label="-1")).schema.class_names == ("no", "yes")
    doubtful = "-2" if name == "trailing.csv" else "2"
    with pytest.raises(FedtfError, match=r"may mean '(city' or 'label|label' or 'city)'"):
        convert("csv", source=source, label=doubtful)


@pytest.mark.parametrize("options", [{"label": "2"}, {"label": "-1"}, {"label": "2", "drop": "3"}])
def test_without_a_header_separators_may_end_each_row(convert, file, options):
    found = stored(convert("csv", source=file("t.csv", "5,2,cat,,\n3,4,dog,,\n"), **options))
    assert (found.x.tolist(), found.schema.class_names) == ([[5, 2], [3, 4]], ("cat", "dog"))


def test_labels_that_begin_late_are_not_taken_for_a_margin(convert, file):
    source = file("t.csv", "5,2,\n" * 9000 + "3,4,dog\n")
    with pytest.raises(FedtfError, match="line 9,001: '2' has a value, but no heading"):
        convert("csv", source=source, label="-1")


def test_a_cell_too_many_cannot_hide_in_a_margin(convert, file):
    start, shifted = "dose,label,\n" + "5,1,\n" * 9000, "1,000,1,\n"
    with pytest.raises(FedtfError, match="line 9,002: 'column 2' has a value"):
        convert("csv", source=file("t.csv", start + shifted))
    sources = {"source": file("a.csv", start), "test_source": file("b.csv", start[:12] + "1,0,x\n")}
    with pytest.raises(FedtfError, match="line 2: 'column 2' has a value"):
        convert("csv", **sources)
    assert stored(convert("csv", **sources, drop="column 2"), "test").x.tolist() == [[1]]


def test_rows_that_all_count_up_are_rows(convert, file):
    text = "".join(f"{n},{n + 1},{n + 2}\n" for n in range(1, 40))
    found = stored(convert("csv", source=file("t.csv", text), label="2", task="regression"))
    assert len(found.y) == 39


@pytest.mark.parametrize(
    ("one", "other"),
    [("7", "7.0"), ("007", "7"), ("St John's", "St  John\u2019s"), ("Oslo", "\u200bOslo")],
)
def test_a_group_cannot_reach_the_test_split_by_another_spelling(convert, file, one, other):
    options = {
        "source": file("a.csv", f"patient,x,label\n{one},1,0\n8,2,1\n"),
        "test_source": file("b.csv", f"patient,x,label\n{other},1,0\n"),
        "group": "patient",
    }
    with pytest.raises(FedtfError, match="'patient' has both"):
        convert("csv", **options)
    with pytest.raises(FedtfError, match="has rows in train and test"):
        convert("csv", **options, letter_case="fold")


@pytest.mark.parametrize(
    ("word", "numbers"),
    [
        *((word, ["7", "10,5", "-2"]) for word in ("-", ".", "<5", "#DIV/0!")),
        (".", ["0", "1"]),
        ("-", ["1,234.50", "2,000.00", "13,100.25"]),
        ("-", ["1.234,50", "2 000", "inf"]),
        ("-", ["１２", "٣", "−4"]),
    ],
)
def test_a_word_in_most_cells_does_not_turn_numbers_into_categories(convert, file, word, numbers):
    cells = [word] * 9 + numbers
    source = file("t.csv", "dose;label\n" + "".join(f"{cell};0\n" for cell in cells))
    with pytest.raises(FedtfError, match=f"'dose' has '{word}' among numbers"):
        convert("csv", source=source)
    (names,) = stored(convert("csv", source=source, categorical="dose")).schema.categories
    assert set(names) == set(cells)


@pytest.mark.parametrize("remedy", [{"task": "classification"}, {"categorical": "label"}])
def test_a_word_in_most_labels_does_not_turn_numbers_into_classes(convert, file, remedy):
    cells = ["-"] * 9 + ["0.5", "1.25", "3"]
    source = file("t.csv", "x,label\n" + "".join(f"1,{cell}\n" for cell in cells))
    with pytest.raises(FedtfError, match="The label has '-' among numbers"):
        convert("csv", source=source)
    assert set(stored(convert("csv", source=source, **remedy)).schema.class_names) == set(cells)


def test_prices_do_not_become_classes_unasked(convert, file):
    source = file("t.csv", "x,label\n" + "".join(f"1,{1000 + 50 * n}\n" for n in range(30)))
    with pytest.raises(FedtfError, match="30 different whole numbers in 30 rows"):
        convert("csv", source=source)
    assert stored(convert("csv", source=source, task="regression")).schema.is_regression
    assert stored(convert("csv", source=source, task="classification")).schema.num_classes == 30


@pytest.mark.parametrize("rows", [["--,++", "+,-"], ["---,---", "+,---"], ["-,--", "+,+"]])
def test_a_first_row_of_signs_is_no_underline(convert, file, rows):
    assert len(stored(convert("csv", source=file("t.csv", "\n".join(["a,label", *rows])))).y) == 2


def test_arff_is_named(convert, file):
    with pytest.raises(FedtfError, match="ARFF"):
        convert("csv", source=file("t.arff", "@relation r\n@ATTRIBUTE a real\n@data\n1,0\n"))


def test_a_few_numbers_among_names_are_categories(convert, file):
    cells = ["A", "B", "C", "D", "1", "2", "3"] * 3
    source = file("t.csv", "ward,label\n" + "".join(f"{cell},0\n" for cell in cells))
    assert len(stored(convert("csv", source=source)).schema.categories[0]) == 7


@pytest.mark.parametrize("form", ["{}%", "${}", "{},50 €"])
def test_amounts_with_a_unit_do_not_become_categories_unasked(convert, file, form):
    source = file("t.csv", "price;label\n" + "".join(f"{form.format(n)};0\n" for n in (5, 10, 5)))
    with pytest.raises(FedtfError, match="'price' has amounts with a unit"):
        convert("csv", source=source)
    assert stored(convert("csv", source=source, categorical="price")).x.tolist() == [[1], [0], [1]]


def test_many_measures_do_not_become_categories_unasked(convert, file):
    def table(form, count):
        names = [*map(form.format, range(count)), "unknown"]
        return file("t.csv", "a;label\n" + "".join(f"{name};0\n" for name in names) * 3)

    for form in ("{} sq ft", "{},5°C", "{}mg/dL"):
        with pytest.raises(FedtfError, match="'a' has amounts with a unit"):
            convert("csv", source=table(form, 11))
    assert "categories" not in str(convert("csv", source=table("{}B", 20)))
    assert "categories" not in str(convert("csv", source=table("{} months", 10)))
    assert "a: read as 51 categories" in str(convert("csv", source=table("ward {}", 50)))


@settings(max_examples=1000)
@given(
    st.lists(
        st.sampled_from(
            ["1", "x", "2.5", "'000", "|", "|", " ", "\n", "\r\n", '"', '""', "\n1|x\n", "\na|b\n"]
        ),
        max_size=14,
    ),
    st.sampled_from(", \t"),
    st.booleans(),
)
def test_the_quick_reader_agrees_with_the_careful_one(pieces, separator, is_text):
    cells = [Cell(0, "a", is_text), Cell(1, "b", True)]
    table = Table(
        dialect=Dialect(separator),
        width=2,
        features=cells[:1],
        label=cells[1],
        keys={},
        header=("a", "b"),
    )
    chunk = Chunk("".join(pieces).replace("|", separator).encode(), "t.csv", int)

    def outcome(read):
        try:
            columns = read(chunk, cells).to_pydict().values()
        except FedtfError:
            return None
        return [[str(np.nan if v is None else v).strip() for v in column] for column in columns]

    quick, careful = outcome(table._read), outcome(table._read_with_care)
    # Arrow also takes "a"b, and a spare space for a missing value.
    assert quick == careful or (careful is None and (b'"' in chunk.content or separator == " "))


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.text('ab,;"\n é', min_size=1, max_size=6).map(lambda text: f"x{text}x"),
            st.integers(0, 1),
        ),
        min_size=1,
        max_size=30,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([open, gzip.open]),
)
def test_whatever_pythons_writer_saves_is_read_back_at_any_cut(rows, separator, quoting, opener):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("fedtf.pipelines.sources.base.BLOCK_BYTES", 64),
    ):
        with opener(f"{folder}/t.csv", "wt", newline="") as out:
            csv.writer(out, delimiter=separator, quoting=quoting).writerows(
                [("x", "t", "label"), *rows]
            )
        options = {"clients": 1, "categorical": "t", "letter_case": "keep"}
        found = stored(fedtf.convert("csv", f"{folder}/out", source=out.name, **options))
    texts, classes = found.schema.categories[1], found.schema.class_names
    assert [
        (x, texts[int(t)], int(classes[y])) for (x, t), y in zip(found.x.tolist(), found.y)
    ] == rows


@pytest.mark.parametrize("title", ["", "Visits\nin 2024\n"])
@pytest.mark.parametrize("rows", [4, 300])
def test_line_breaks_in_cells_do_not_make_decimal_commas_separators(convert, file, title, rows):
    lines = "".join(f'{n},5;"first\nfloor";{n % 2};0,25\n' for n in range(rows))
    found = stored(convert("csv", source=file("t.csv", f"{title}a;b;label;c\n{lines}")))
    assert found.x.tolist() == [[n + 0.5, 0, 0.25] for n in range(rows)]


@pytest.mark.parametrize("title", ["", "Visits,,\n"])
@pytest.mark.parametrize("first", [",,dog", "7,,"])
def test_without_a_header_a_mostly_empty_first_row_is_no_title(convert, file, title, first):
    source = file("t.csv", f"{title}{first}\n1,2,cat\n3,4,dog\n")
    with pytest.raises(FedtfError, match="missing"):
        convert("csv", source=source, label="2")
    assert stored(convert("csv", source=source, label="2", missing="drop")).rows.tolist() == [1, 2]


def test_spaces_separate_cells_that_hold_commas_if_the_header_says_so(convert, file):
    text = '"ward" "age" "label"\n' + '"Oslo, east" 30 1\n"Bergen, west" 41 0\n' * 3
    found = stored(convert("csv", source=file("t.txt", text)))
    assert found.schema.categories[0] == ("Bergen, west", "Oslo, east")


def test_categories_are_coded_alike_in_every_file_and_unseen_ones_are_counted(convert, file):
    file("data/train-1.csv", "c,x,label\nb,1,0\nd,2,1\n")
    file("data/train-2.csv", "label;X;c\n0;3;b\n")
    folder = file("data/test.csv", "x,c,label\n4,a,1\n5,d,0\n").parent
    for options in (
        {"source": folder},
        {"source": folder / "train-*", "test_source": folder / "test.csv"},
    ):
        out = convert("csv", **options)
        assert stored(out).x.tolist() == [[1, 1], [2, 2], [1, 3]]
        assert stored(out, "test").x.tolist() == [[0, 4], [2, 5]]
        assert "c: 1 category in 1 test row unseen in training, such as 'a'" in str(out)


@pytest.mark.parametrize("blocks", [None, "small_blocks"])
def test_numbers_stay_exact(convert, file, request, blocks):
    blocks and request.getfixturevalue(blocks)
    values = [*range(60), 2**53 + 1, -(2**63) + 1]
    source = file("t.csv", "x,label\n" + "".join(f"{value},0\n" for value in values))
    assert stored(convert("csv", source=source)).x[:, 0].tolist() == values
    source = file("t.csv", source.read_text().replace("\n1,", "\n0.1,"))
    with pytest.raises(FedtfError, match="too large to store exactly"):
        convert("csv", source=source)
    assert stored(convert("csv", source=source, dtype="float32")).x[1, 0] == np.float32(0.1)


def test_missing_values_are_an_error_dropped_or_filled_from_training_rows(
    convert, file, small_blocks
):
    text = (
        "x,c,label\n" + "".join(f"{n},{'ab'[n % 3 > 0]},{n % 2}\n" for n in range(60)) + "NA,?,1\n"
    )
    source = file("t.csv", text)
    with pytest.raises(FedtfError, match=r"t.csv, line 62: column 'x' is missing.*--missing"):
        convert("csv", source=source)
    assert "Dropped 1 train row with" in str(convert("csv", source=source, missing="drop"))
    out = convert("csv", source=source, missing="mean", test_rows=[*range(10, 61)])
    assert stored(out, "test").x[-1].tolist() == [4.5, 1]
    assert "Filled 2 missing values" in str(out)


def test_labels_choose_the_task(convert, file):
    def schema_and_labels(labels, **options):
        text = "x,y\n" + "".join(f"1,{label}\n" for label in labels)
        found = stored(convert("csv", source=file("t.csv", text), label="y", **options))
        return found.schema.class_names, found.y.tolist()

    assert schema_and_labels([10, 9, "10.0"]) == (("9", "10"), [1, 0, 1])
    assert schema_and_labels([0, 2]) == (("0", "1", "2"), [0, 2])
    assert schema_and_labels([0.1, 2]) == (None, [0.1, 2])
    assert schema_and_labels([10, 9], task="regression") == (None, [10, 9])
    assert schema_and_labels([0.5, 2], task="classification") == (("0.5", "2"), [0, 1])
    spellings = ["Yes", "yes.", "ｙｅｓ", "no"]
    assert schema_and_labels(spellings, letter_case="fold") == (("no", "yes"), [1, 1, 1, 0])


def test_a_file_with_no_header_takes_positions(convert, file):
    assert stored(convert("csv", source=file("t.csv", "1,2,a\n3,4,b\n"), label=-1)).x.tolist() == [
        [1, 2],
        [3, 4],
    ]


def test_identifiers_are_refused_until_they_are_named(convert, file):
    source = file("t.csv", "name,x,label\n" + "".join(f"n{n},{n},0\n" for n in range(30)))
    with pytest.raises(FedtfError, match=r"'name' has 30 different.*--drop"):
        convert("csv", source=source)
    assert "Dropped 1 column: name" in str(convert("csv", source=source, drop="name"))
    assert len(stored(convert("csv", source=source, categorical="name")).schema.categories[0]) == 30


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN * 1 + "3,Oslo\n", "line 6: expected 3 fields, found 2"),
        (CLEAN + "3,Oslo,no,7\n", "line 6: expected 3 fields, found 4"),
        (CLEAN + "3o,Oslo,no\n", "line 6: '3o' in column 'dose' is not a number"),
        (CLEAN + "inf,Oslo,no\n", "line 6: column 'dose' is infinite"),
        (CLEAN + "3,Oslo,\n", "line 6: the label is missing"),
        (CLEAN + '3,Oslo,"no\n4,Oslo,no\n', "line 6: a quote is not closed"),
        (CLEAN + "3,OSLO,no\n", "--letter-case"),
        (CLEAN + "3,Oslo,no.\n", "both 'no' and 'no.'"),
        (CLEAN + "3,Ｏｓｌｏ,no\n", "--letter-case"),
        (CLEAN.replace("city", "dose"), "2 columns named 'dose'"),
        (CLEAN.replace("label", "y"), "--label: dose, city, y"),
        ("x;label\n1,234;a\n", "--decimal"),
        ("x;label\n1.234;a\n", "--decimal"),
        ("x,label\n", "no rows"),
        ("", "empty"),
        ("<!DOCTYPE html>\n<html>", "web page"),
        (bytes(range(256)), "not text"),
        (zstd.compress(CLEAN.encode() * 99)[:-5], "t.csv is cut or damaged"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut or damaged"),
        (bz2.compress(CLEAN.encode())[:-9], "cut or damaged"),
    ],
)
def test_a_bad_file_is_named_and_leaves_nothing(convert, file, tmp_path, content, message):
    with pytest.raises(FedtfError, match=message):
        convert("csv", source=file("t.csv", content))
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    ("word", "line"), [("NA", "3,{},no"), ("NULL", "3,Oslo,{}"), ("#N/A", "3,{},no")]
)
def test_na_in_text_is_missing_or_a_name_only_once_the_user_says(convert, file, word, line):
    source = file("t.csv", CLEAN + line.format(word))
    with pytest.raises(FedtfError, match=f"has '{word}'. Pass --na"):
        convert("csv", source=source, missing="drop")
    kept = stored(convert("csv", source=source, na="keep")).schema
    assert word in (*kept.categories[1], *kept.class_names)
    empty = file("empty.csv", CLEAN + line.format(""))
    for options in ({}, {"letter_case": "fold", "partition": "column:name=city"}):
        found, expected = (
            stored(convert("csv", source=path, na="missing", missing="drop", **options))
            for path in (source, empty)
        )
        assert (found.schema, found.x.tolist()) == (expected.schema, expected.x.tolist())
        assert len(found.y) == 4


def test_a_day_cannot_reach_the_test_split_by_another_spelling(convert, file):
    options = {
        "source": file("a.csv", "day,x,label\n2024-01-05,1,0\n2024-01-06,2,1\n"),
        "test_source": file("b.csv", "day,x,label\n05/01/2024,1,0\n"),
        "group": "day",
    }
    for letter_case in (None, "fold"):
        with pytest.raises(FedtfError, match="Save its dates in one spelling"):
            convert("csv", **options, letter_case=letter_case)
    assert len(stored(convert("csv", **options, letter_case="keep"), "test").y) == 1


def test_a_second_header_above_text_is_not_a_row(convert, file):
    rows = "".join(f"{'mf'[n % 2]},{'ab'[n % 3 > 0]},{'pn'[n % 2]}\n" for n in range(30))
    source = file("t.csv", "Patient,,Result\nsex,city,y\n" + rows)
    with pytest.raises(FedtfError, match="line 2: this looks like a second header"):
        convert("csv", source=source, label="Result")
    assert len(stored(convert("csv", source=source, label="y")).y) == 30
    for first in ("?,?,?\n", "sex,city,y\n"):
        source = file("t.csv", "sex,city,y\n" + first + rows)
        assert len(stored(convert("csv", source=source, label="y", missing="drop")).y) == 30


@pytest.mark.parametrize("label", ["y", -1])
def test_the_header_of_savetxt_is_read(convert, file, label):
    source = file("t.txt", "")
    np.savetxt(source, [[1.5, 2, 0], [3.5, 4, 1], [5.5, 6, 0]], header="a b y")
    found = stored(convert("csv", source=source, label=label))
    assert (found.schema.column_names, found.y.tolist()) == (("a", "b"), [0, 1, 0])


def test_a_feature_s_position_must_be_the_same_in_the_file(convert, file):
    source = file("t.csv", "a,label,b,c\n" + "".join(f"{n},{n % 2},{-n},7\n" for n in range(8)))
    found = stored(convert("csv", source=source, partition="feature:column=0", clients=2))
    assert found.clients.tolist() == [0] * 4 + [1] * 4
    with pytest.raises(FedtfError, match="position 2 may mean 'b' or 'c'"):
        convert("csv", source=source, partition="feature:column=2", clients=2)
