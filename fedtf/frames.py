"""Data frames, such as those of pandas, Polars and Arrow, with none of them imported."""

from typing import Any


def column_names(given: Any) -> list[Any]:
    """Arrow's `columns` are the values themselves."""
    return list(getattr(given, "column_names" if hasattr(given, "num_rows") else "columns", ()))
