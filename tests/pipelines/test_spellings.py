import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.pipelines.spellings import check_spellings

FORMS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%d.%m.%Y", "%-m/%-d/%y", "%d-%b-%y", "%B %-d, %Y"),
    *("%-d %b %Y", "%Y-%m-%d 00:00:00", "%Y-%m-%dT00:00Z", "%Y%m%d"),
]
days = st.dates(datetime.date(1950, 1, 1), datetime.date(2049, 12, 31))


@given(days, st.permutations(FORMS))
def test_two_spellings_of_a_day_are_noticed(day, forms):
    with pytest.raises(FedtfError, match="dates in one spelling"):
        check_spellings("It", [day.strftime(form) for form in forms[:2]], None)


@pytest.mark.parametrize("form", [*FORMS, "%Y-%m-%d %-H:%M"])
def test_all_days_in_one_spelling_differ(form):
    start, step = datetime.datetime(2009, 1, 1), datetime.timedelta(hours=9, minutes=30)
    names = {(start + n * step).strftime(form) for n in range(4000)}
    assert check_spellings("It", names, None) is None
    with pytest.raises(FedtfError):
        check_spellings("It", [*names, "1st January 2009"], None)


def test_codes_and_abbreviated_months_are_not_taken_for_one_day():
    for names in (["1.2.3", "3-2-1"], ["Jan. 5, 2024", "May 1, 2024"], ["20240105", "20240501"]):
        assert check_spellings("It", names, None) is None
