"""All that planning knows of the rows: everything but their values."""

from dataclasses import dataclass

import numpy as np

from fedtf.pipelines.columns import Column

# The key of each row's source file, which no column can be named.
FILE_KEY = "\0file"

TRAIN, VALIDATION, TEST = range(3)
UNUSED = -1


@dataclass(frozen=True, kw_only=True)
class Pool:
    """The usable rows of all the source's splits, end to end."""

    origin: np.ndarray  # the source's split, as a position in SPLITS
    rows: np.ndarray  # the position among that split's data rows
    labels: np.ndarray  # classes, or floats for regression
    class_names: tuple[str, ...] | None
    keys: dict[str, Column]
    # How many data rows each of the source's splits has, unusable ones included.
    data_rows: dict[str, int]
    # Whether `rows` count through an earlier source, of which these may be only some.
    was_converted: bool = False
    # Of the rows' values, if splits or files are to be compared.
    fingerprints: np.ndarray | None = None
    most_shared: int = 0  # as the source has it
