"""Names a client for each source file, so that its files in all splits share the name."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.files import PACKED
from fedtf.pipelines.sources.splits import without_split_words
from fedtf.pipelines.spellings import folded

type Steps = tuple[str, ...]  # a path's folders, and its stem


def clients_of(splits: Mapping[str, str]) -> dict[str, str]:
    """`splits` has each file's split."""
    by_split: dict[str, dict[str, Steps]] = defaultdict(dict)
    is_split = len(set(splits.values())) > 1
    for path, split in splits.items():
        by_split[split][path] = _steps(path, is_split)
    names = _below_shared_folders(by_split.pop("train", {}))
    training = {_folded(name): name for name in names.values()}
    for split, files in by_split.items():
        for path, own in _below_shared_folders(files).items():
            endings = (_folded(files[path][start:]) for start in range(len(files[path])))
            known = next((training[ending] for ending in endings if ending in training), None)
            if not known and len(files) == 1:
                raise FedtfError(
                    f"{path} is named for none of the training files' clients. Give each client a "
                    f"{split} file of its own, or leave this one out and pass --{split} FRACTION."
                )
            names[path] = known or own
    _refuse_namesakes(names, splits)
    ending = _shared([name[::-1] for name in names.values()])
    return {path: "/".join(name[: len(name) - ending]) for path, name in names.items()}


def _steps(path: str, is_split: bool) -> Steps:
    stem = re.sub(rf"(?i)(\.[a-z]+)??{PACKED}", "", path, count=1)
    whole = tuple(stem.split("/"))
    bare = (without_split_words(step) for step in whole) if is_split else whole
    return tuple(filter(None, bare)) or ("data",)


def _below_shared_folders(files: Mapping[str, Steps]) -> dict[str, Steps]:
    folders = _shared(list(files.values()))
    return {path: steps[folders:] for path, steps in files.items()}


def _shared(paths: list[Steps]) -> int:
    """How many first steps all have in common, leaving each at least one."""
    levels = zip(*(steps[:-1] for steps in paths))
    return len(list(takewhile(lambda level: len(set(level)) == 1, levels)))


def _folded(steps: Steps) -> Steps:
    return tuple(map(folded, steps))


def _refuse_namesakes(names: Mapping[str, Steps], splits: Mapping[str, str]) -> None:
    first_with: dict[tuple[str, Steps], str] = {}
    for path, name in names.items():
        if (first := first_with.setdefault((splits[path], _folded(name)), path)) != path:
            raise FedtfError(f"{first} and {path} name the same client. Join or rename them.")
