"""Text and progress on a terminal."""

from typing import Any


def printable(text: object) -> str:
    """Spells out control characters, so that text from a file cannot act as terminal escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def fitted(text: object, width: int) -> str:
    """Printable, and cut to `width`."""
    shown = printable(str(text)[: width + 1])
    return shown if len(shown) <= width else shown[: width - 1] + "…"


def count_of(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def progress(description: str, total: int | None, unit: str) -> Any:
    """A tqdm bar on standard error, shown only when that is a terminal."""
    from tqdm.std import TqdmDefaultWriteLock, tqdm

    class Bar(tqdm):
        # The usual lock starts a process, and fixes `multiprocessing`'s start method for good.
        _lock = TqdmDefaultWriteLock.th_lock
        monitor_interval = 0  # With `miniters=1` its thread would have nothing to do.

    return Bar(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=True,
        miniters=1,
        disable=None,
        leave=False,
    )
