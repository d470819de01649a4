"""The one error that fedtf raises, and the checks that every part shares."""

import numbers
from collections.abc import Iterable


class FedtfError(ValueError):
    """A user's mistake or a bad file. The message says what, where, and what to do."""


def whole_number(name: str, value: object, low: int | None = 0, high: int | None = None) -> int:
    """Returns `value` as an int, if it is a whole number from `low` to `high`."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if (low is None or low <= number) and (high is None or number <= high):
            return number
    if low is None:
        raise FedtfError(f"{name} must be a whole number, not {value!r}.")
    bounds = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
    raise FedtfError(f"{name} must be a whole number {bounds}, not {value!r}.")


def check_switches(options: object, *names: str) -> None:
    """Refuses such as `flip="vertical"`, which would pass for True."""
    for name in names:
        if (value := getattr(options, name)) not in (True, False, None):
            raise FedtfError(f"{name} takes True or False, not {value!r}.")


def unknown(kind: str, name: object, choices: Iterable[object]) -> FedtfError:
    """The error for a misspelt name, which lists the right ones."""
    names = [str(choice) for choice in choices]
    cure = f"Choose from: {first_of(names, 40)}." if names else "There are none."
    return FedtfError(f"Unknown {kind} {name!r}. {cure}")


def first_of(names: list[str], most: int) -> str:
    """For a message: at most so many names, and a count of the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
