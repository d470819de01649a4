"""The partitioners that describe real owners: every row stays with its own, in every split."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedtf.errors import FedtfError, unknown
from fedtf.pipelines import columns, spellings
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.options import CHOICES
from fedtf.pipelines.partitioners.file_names import clients_of
from fedtf.pipelines.planning.pool import FILE_KEY, Pool
from fedtf.pipelines.sources.lists import is_text_file, user_array
from fedtf.records.listing import in_natural_order
from fedtf.records.schema import SPLITS

_OPTIONS = ("path", "validation", "test")


class Owners:
    def key_column(self) -> str | None:
        """A key that `owners` reads, beside the columns that the user named."""
        return None

    def owners(self, pool: Pool) -> Coded:
        """The owner of each row of the pool."""
        raise NotImplementedError


@dataclass(frozen=True)
class ByColumn(Owners):
    """The rows that share a value."""

    name: str

    def owners(self, pool: Pool) -> Coded:
        return columns.compact(pool.keys[self.name])


@dataclass(frozen=True)
class PerFile(Owners):
    """The rows of one source file in each split."""

    def key_column(self) -> str:
        return FILE_KEY

    def owners(self, pool: Pool) -> Coded:
        files = columns.compact(pool.keys[FILE_KEY])
        origins = np.empty(len(files.names), np.int8)
        origins[files.codes] = pool.origin
        clients = clients_of({file: SPLITS[at] for file, at in zip(files.names, origins)})
        names = tuple(in_natural_order(sorted(set(clients.values()))))
        codes = columns.positions(map(clients.__getitem__, files.names), columns.numbered(names))
        return Coded(names, codes[files.codes])


@dataclass(frozen=True)
class ByFile(Owners):
    """The rows that the user's arrays give each client: one entry for each row of the source."""

    path: Any
    test: Any = None
    validation: Any = None
    letter_case: str | None = None
    na: str | None = None

    def __post_init__(self) -> None:
        for option, choices in (("letter_case", CHOICES["letter_case"]), ("na", ("keep",))):
            if getattr(self, option) not in (None, *choices):
                raise unknown(option, getattr(self, option), choices)
        typed: set[str] = set()
        numbered: list[np.ndarray] = []
        for option in _OPTIONS:
            if (given := getattr(self, option)) is None:
                continue
            owners = user_array(given, f"{option}=", may_name=True)
            if isinstance(coded := columns.column_of(owners), Coded):
                names, from_text = coded.names, is_text_file(given)
                if not self.na and (word := spellings.na_words(from_text, None) & set(names)):
                    raise FedtfError(
                        f"{option}= has the owner {min(word)!r}. Give those rows an owner, or add "
                        "na=keep if it is a name."
                    )
                if self.letter_case == "fold":
                    names = tuple(map(spellings.folded, names))
                    owners = np.array([*names, ""])[coded.codes]
                typed.update(names if from_text else ())
            elif owners.dtype.kind in "iu":
                numbered.append(owners)
            object.__setattr__(self, option, owners)
        for own in numbered if typed else ():
            typed.update(columns.compact(own).names)
        spellings.check_spellings(
            "The list of owners", sorted(typed), self.letter_case, "letter_case="
        )

    def owners(self, pool: Pool) -> Coded:
        parts = []
        for split, option in zip(SPLITS, _OPTIONS):
            given, rows = getattr(self, option), pool.data_rows.get(split, 0)
            if given is None and not rows:
                continue
            if given is None:
                raise FedtfError(f"The source has a {split} split. Add {option}=FILE, its owners.")
            kept = pool.rows[pool.origin == SPLITS.index(split)]
            if pool.was_converted:
                if (rows := len(given)) <= kept.max(initial=-1):
                    raise FedtfError(
                        f"{option}= gives {rows:,} owners, and source_rows reach {kept.max():,}. "
                        "Give one for each row of the first source, in its order."
                    )
            elif len(given) not in (rows, len(kept)):
                raise FedtfError(
                    f"{option}= gives {len(given):,} owners, and the source's {split} split has "
                    f"{rows:,} rows." + _title_hint(given, len(given) - rows)
                )
            part = columns.column_of(given[kept] if len(given) == rows else given)
            if columns.gaps(part).any() or not (isinstance(part, Coded) or _are_ids(part)):
                raise FedtfError(f"{option}= must hold names, or whole numbers from 0 up.")
            parts.append(part)
        return columns.as_ids(columns.join(parts))


def _title_hint(given: np.ndarray, spare: int) -> str:
    may_be_title = spare > 0 and np.count_nonzero(given == given[0]) == 1
    return f" If {str(given[0])[:40]!r} is a heading, remove it." * bool(may_be_title)


def _are_ids(numbers: np.ndarray) -> bool:
    return bool(np.isfinite(numbers).all() and columns.is_whole(numbers) and (numbers >= 0).all())
