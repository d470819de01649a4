"""Names that may be another name, or no name at all, as people and programs save them."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from fedtf.errors import FedtfError
from fedtf.records.missing import PRINTED_NA, WRITTEN_NA

_LOOKALIKES = str.maketrans("\u2019", "'", "\u200b\ufeff")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_PART = rf"[0-9]{{4}}|[0-9]{{1,2}}|(?:{'|'.join(_MONTHS)})[a-z]*"
_BETWEEN = "(?:st|nd|rd|th)?[-/., ]+"
_DATE = re.compile(
    r"(?=.*([0-9]{4}|/|[a-z]{3}))"  # Without one of these it is as likely a code, such as 1.2.3.
    rf"(?P<a>{_PART}){_BETWEEN}(?P<b>{_PART}){_BETWEEN}(?P<c>{_PART})"
    r"(?:[t ](?P<time>[0-9]{1,2}:[0-9:.]+)z?)?",
    re.I | re.A,
)
_PACKED_DATE = re.compile("(?P<a>(19|20)[0-9]{2})(?P<b>[01][0-9])(?P<c>[0-3][0-9])(?P<time>)")


def folded(name: str) -> str:
    """A category without what varies as people save it. Adult's test labels end in a full stop."""
    caseless = unicodedata.normalize("NFKC", name).casefold().translate(_LOOKALIKES)
    caseless = " ".join(caseless.split())
    number = re.fullmatch(r"(-?)([0-9]+)(\.0*)?", caseless)
    if number:  # pandas adds the ".0", and spreadsheets drop the leading zeros.
        return number[1] + (number[2].lstrip("0") or "0")
    return caseless.removesuffix(".") or name


def na_words(from_text: bool, letter_case: str | None) -> frozenset[str]:
    """The names that may mean a missing value. "None" is too often a real one."""
    words = WRITTEN_NA if from_text else PRINTED_NA
    return frozenset(map(folded, words) if letter_case == "fold" else words)


def check_spellings(
    what: str, names: Iterable[str], letter_case: str | None, option: str = "--letter-case "
) -> None:
    if letter_case == "keep":
        return
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(folded(name), name)) != name and not letter_case:
            raise FedtfError(
                f"{what} has both {other!r} and {name!r}. Pass {option}fold "
                f"if they are the same, or {option}keep if they differ."
            )
    if twins := _same_dates(first.values()):
        raise FedtfError(
            f"{what} has both {twins[0]!r} and {twins[1]!r}. Save its dates in one spelling, or "
            f"pass {option}keep if they differ."
        )


def _same_dates(names: Collection[str]) -> tuple[str, str] | None:
    """Two names that may be one day and time, whichever of day and month comes first in each."""
    first: dict[object, str] = {}
    layouts: dict[object, tuple[str, object]] = {}
    dates = {name: date for name in names if (date := _DATE.fullmatch(name))}
    for name in names if dates else ():
        if date := _PACKED_DATE.fullmatch(name):
            dates[name] = date
    for name, date in dates.items():
        parts, time = date.group("a", "b", "c"), _clock(date["time"] or "")
        numbers = [int(p) if p.isdigit() else _MONTHS.index(p[:3].lower()) + 1 for p in parts]
        kinds = [(part.isdigit(), number > 99) for part, number in zip(parts, numbers)]
        # Only a month's name tells the order, so without one another mark may mean another order.
        mark = name[date.end("a") : date.start("b")] * all(map(str.isdigit, parts))
        same = first.setdefault((*numbers, time), name)
        in_any_order = *sorted(number % 100 for number in numbers), time
        other, other_layout = layouts.setdefault(in_any_order, (name, (kinds, mark)))
        if same != name or other_layout != (kinds, mark):
            return (other if same == name else same), name
    return None


def _clock(time: str) -> str:
    """Without the zeros that a spelling may leave out."""
    return re.sub(r"([:.]0+)+$", "", time).lstrip("0")
