"""Which classes a user's words mean, and which of the held-out ones training lacks."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from fedtf.errors import FedtfError, first_of, unknown
from fedtf.pipelines import columns
from fedtf.terminal import count_of

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def class_named(wanted: str, names: Sequence[str]) -> str:
    """A number is a position, unless some class is named by a number."""
    if wanted in names:
        return wanted
    if _NUMBER.fullmatch(wanted) and (numbers := list(filter(_NUMBER.fullmatch, names))):
        fitting = [name for name in numbers if float(name) == float(wanted)]
    elif columns.is_position(wanted):
        fitting = [names[columns.find(wanted, names, "class")]]
    else:  # A sign is part of a name, as in the grade A-.
        alike = (name for name in names if name.endswith("-") == wanted.endswith("-"))
        fitting = [name for name in alike if columns.plain(name) == columns.plain(wanted)]
    if len(fitting) != 1:
        raise unknown("class", wanted, names)
    return fitting[0]


def unseen_classes(names: Sequence[str], label_counts: dict[str, np.ndarray]) -> Iterator[str]:
    """A note for each split that has some."""
    totals = {split: counts.sum(0) for split, counts in label_counts.items()}
    trained = [names[at] for at in np.flatnonzero(totals["train"]).tolist()]
    for split, total in totals.items():
        places = np.flatnonzero((total > 0) & (totals["train"] == 0))
        if not (unseen := [names[at] for at in places.tolist()]):
            continue
        rows = int(total[places].sum())
        # A single one may only stand in for labels that are withheld.
        if (
            rows == total.sum()
            and len(unseen) > 1
            and _are_numbers(trained).isdisjoint(_are_numbers(unseen))
        ):
            raise FedtfError(
                f"The labels are {first_of(trained, 3)} in training, and {first_of(unseen, 3)} in "
                f"the {split} split. Spell them alike."
            )
        yield (
            f"{count_of(len(unseen), 'class', 'classes')} in {count_of(rows, split + ' row')} "
            f"unseen in training, such as {unseen[0]!r}."
        )


def _are_numbers(names: list[str]) -> set[bool]:
    return {_NUMBER.fullmatch(name) is not None for name in names}
