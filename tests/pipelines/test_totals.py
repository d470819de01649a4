"""Rows of a table that sum up others."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.pipelines.sources.subtotals import row_of_subtotals
from support import stored


@pytest.mark.parametrize(
    "last",
    [
        "Total,7,2",
        'Total,7,2\n"","",""\nSource: NHS,,\n',
        "All,7,2",
        "Total hip,3,0\nTotal,10,2\nTotal includes all,,",
        "Mean,2.33,0.67\nSD,1.5,0.5",
        "All,2.33,0.67",
        '"TOTAL:",7,2\n,,\n',
        "Summe,7,2",
        "Sum,7,2\nAverage,2.33,0.67\n",
    ],
)
def test_a_row_of_totals_is_no_data(convert, file, last):
    source = file("t.csv", "site,x,label\na,1,0\nb,2,1\na,4,1\n" + last)
    for options in ({}, {"drop": "site"}, {"partition": "column:name=site"}):
        with pytest.raises(FedtfError, match=r"line \d sums up"):
            convert("csv", source=source, **options)


@pytest.mark.parametrize(
    "rows", ["Esso,1,0\nEsso,4,1\nTotal,3,1", "Total,1,0\nEsso,2,1\nTotal,9,1"]
)
def test_total_may_be_a_name(convert, file, rows):
    assert len(stored(convert("csv", source=file("t.csv", "brand,x,label\n" + rows))).y) == 3


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("A,1,2.5\nA,4,1\nA Total,5,3.5\nB,2,1\nB,7,2\nB Total,9,3\nOverall total,14,6.5", 4),
        ("A,1,2.5\nA,4,1\nB,2,1\nGesamtsumme,7,4.5\nPrinted today,,", 5),
        ("A,1,2.5\nA,4,1\nB,2,1\nTotal (all sites),2.3,4.5", 5),
        ("北京合计,1,10.1\nA,1,3.3\nA,4,3.3\nB,2,3.4", 2),
    ],
)
def test_subtotals_are_no_data(convert, file, rows, line):
    source = file("t.csv", "site,x,label\n" + rows)
    for options in ({}, {"partition": "column:name=site"}):
        with pytest.raises(FedtfError, match=f"line {line} sums up"):
            convert("csv", source=source, missing="drop", **options)


def test_a_vouched_column_may_name_totals(convert, file):
    rows = "".join(f"direct,{n},0\nindirect,2,0\nBilirubin total,{n + 2},0\n" for n in (1, 3, 4))
    source = file("t.csv", "test,x,label\n" + rows)
    with pytest.raises(FedtfError, match="line 4 sums up"):
        convert("csv", source=source)
    assert len(stored(convert("csv", source=source, categorical="test")).y) == 9


@given(st.lists(st.lists(st.integers(1, 99), min_size=3), min_size=1))
def test_the_first_of_any_groups_sums_is_found(groups):
    column = np.concatenate([[*group, sum(group)] for group in groups], dtype=float)
    is_named = np.concatenate([[False] * len(group) + [True] for group in groups])
    assert row_of_subtotals(is_named, np.ones_like(is_named), [column]) == len(groups[0])


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3])
def test_a_common_name_with_total_in_it_is_data(share):
    rng = np.random.default_rng(0)
    for _ in range(50):
        scores = rng.integers(5, size=(30, 200)).astype(float)
        assert row_of_subtotals(rng.random(200) < share, np.ones(200, bool), scores) is None
