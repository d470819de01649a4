import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedtf.pipelines.sources.numbers import as_floats, as_python
from fedtf.records.missing import MISSING_NUMBER


@given(
    st.floats(-1e12, 1e12),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,", "\u00a0."]),
    st.sampled_from("-\u2212"),
)
def test_a_formatted_number_is_read_back(number, marks, minus):
    cell = f"{number:,.3f}".translate(str.maketrans(",.-", marks + minus))
    assert float(as_python(cell, marks[1])) == round(number, 3)
    found = as_floats(pa.chunked_array([[f" {cell} ", "NA"]]), marks[1])
    assert found.to_pylist() == [round(number, 3), None]


@pytest.mark.parametrize("cell", ["1,5", "0,123", "1,2345", "1234,567", "1 2", "ınf", "1_0", "."])
def test_what_only_resembles_a_number_is_none(cell):
    assert as_python(cell, ".") is None


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([*"10.,' e+-\u2212\n?", "234", "Inf", "nan"]), max_size=6),
    st.sampled_from(".,"),
)
def test_a_column_is_read_as_its_cells_are(pieces, decimal):
    cell = "".join(pieces)
    column, spelt = pa.chunked_array([[cell]]), as_python(cell.strip(), decimal)
    if spelt or cell.strip() in MISSING_NUMBER:
        assert as_floats(column, decimal).to_pylist() == [spelt and float(spelt)]
    else:
        with pytest.raises(ValueError, match="not a number"):
            as_floats(column, decimal)
