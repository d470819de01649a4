"""No number is read as a thousand times what was meant, or a thousandth."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.pipelines.sources.dialect import Dialect
from support import stored

DOUBT = "may have a decimal mark or a thousands separator"


@pytest.mark.parametrize("separator", ",\t")
def test_a_column_of_codes_does_not_turn_decimals_into_thousands(convert, file, separator):
    source = file("t.csv", 'time|codes|label\n7.505|"1,3"|0\n'.replace("|", separator))
    for options in ({}, {"drop": "codes"}, {"categorical": "codes"}, {"group": "codes"}):
        with pytest.raises(FedtfError, match=f"line 2: '7.505' in column 'time' {DOUBT}"):
            convert("csv", source=source, **options)
    source.write_text(source.read_text() + '0.5|"2,4"|1\n'.replace("|", separator))
    assert stored(convert("csv", source=source, drop="codes")).x.tolist() == [[7.505], [0.5]]


@pytest.mark.parametrize("text", ['x,s,label\n"8,654","0,688",0\n', "x;s;label\n8.654;0.688;0\n"])
def test_dropping_a_column_changes_no_other(convert, file, text):
    for options in ({}, {"drop": "s"}):
        assert stored(convert("csv", source=file("t.csv", text), **options)).x[0, 0] == 8.654


@given(st.lists(st.text('012.,-: "', max_size=8), max_size=4), st.sampled_from(".,"))
@example(["12.125", "1,000"], ".")
@example(["100.125", "-1,000"], ",")
def test_the_quick_look_misses_no_cell_in_doubt(cells, mark):
    dialect = Dialect(";", ".", mark)
    if any(dialect.doubts(cell.strip('" ')) for cell in cells):
        assert dialect.may_doubt(";".join(cells).encode(), mark)
    assert not dialect.may_doubt(b"10:00:21.137;0.125;1234.567", mark)


@pytest.mark.parametrize("options", [{}, {"drop": "version"}])
def test_a_version_does_not_turn_decimal_commas_into_thousands(convert, file, options):
    source = file("t.csv", "weight;version;label\n1,750;8.1;0\n")
    with pytest.raises(FedtfError, match=DOUBT):
        convert("csv", source=source, **options)
    assert stored(convert("csv", source=source, decimal="comma", drop="version")).x == 1.75


@pytest.mark.parametrize(
    ("separator", "late"), [(";", "2,125"), (";", "2.125"), ("\t", "2,125"), (";", "2,5")]
)
def test_a_mark_that_first_comes_late_is_not_guessed(convert, file, separator, late):
    source = file("t.csv", ("x|label\n" + "2|0\n" * 11_000 + f"{late}|0\n").replace("|", separator))
    with pytest.raises(FedtfError, match=f"line 11,002: '{late}'.*--decimal"):
        convert("csv", source=source)
    mark = "comma" if "," in late else "point"
    assert stored(convert("csv", source=source, decimal=mark)).x.max() == float(
        late.replace(",", ".")
    )


@pytest.mark.parametrize("separator", ",;\t")
def test_a_file_that_does_not_tell_follows_the_others_if_they_agree(convert, file, separator):
    def written(name, cell):
        return file(name, f'x{separator}label\n"{cell}"{separator}0\n').parent

    written("a.csv", "0,900")
    assert stored(convert("csv", source=written("b.csv", "4,900"))).x.tolist() == [[0.9], [4.9]]
    with pytest.raises(FedtfError, match=rf"b\.csv, line 2: .*{DOUBT}"):
        convert("csv", source=written("c.csv", "0.5"))
    found = stored(convert("csv", source=written("b.csv", "4,9")))
    assert found.x.tolist() == [[0.9], [4.9], [0.5]]


def test_another_file_s_decimal_commas_make_no_thousands(convert, file):
    file("berlin.csv", "x;label\n0,950;0\n")
    with pytest.raises(FedtfError, match=DOUBT):
        convert("csv", source=file("zurich.csv", "x;label\n4.059;0\n").parent)


@pytest.mark.parametrize(
    "text",
    [
        'x,label\n"1,234",0\n2.5,0\n',
        "x\tlabel\n1,234\t0\n2.5\t0\n",
        "x;label\n1.234;0\n2,5;0\n",
        "x;label\n1,234;0\n1,000.5;0\n",
        "x\tlabel\n1.234\t0\n1.000,5\t0\n",
    ],
)
def test_thousands_are_read_where_they_are_usual_or_shown(convert, file, text):
    assert stored(convert("csv", source=file("t.csv", text))).x[0, 0] == 1234
