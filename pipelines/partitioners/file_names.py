"""Names a client for each source file, so that its files in all splits share the name."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.files import PACKED
from fedtf.pipelines.sources.splits import shared_steps, without_words_for
from fedtf.pipelines.spellings import folded
from fedtf.records.schema import SPLITS

type Steps = tuple[str, ...]  # a path's folders, and its stem


def clients_of(splits: Mapping[str, str]) -> dict[str, str]:
    """`splits` has each file's split."""
    by_split: dict[str, dict[str, Steps]] = defaultdict(dict)
    is_split = len(set(splits.values())) > 1
    for path, split in splits.items():
        by_split[split][path] = _bare(_steps(path), [split]) if is_split else _steps(path)
    names = _below_shared_folders(by_split.pop("train", {}))
    training = {_folded(_bare(name, SPLITS)): name for name in names.values()}
    training |= {_folded(name): name for name in names.values()}
    for split, files in by_split.items():
        for path, own in _below_shared_folders(files).items():
            # A word for a split may also be part of a name, as in Val-de-Marne.
            forms = _steps(path), files[path], _bare(files[path], SPLITS)
            endings = (_folded(form[start:]) for form in forms for start in range(len(form)))
            known = next((training[ending] for ending in endings if ending in training), None)
            if not known and len(files) == 1:
                raise FedtfError(
                    f"{path} is named for none of the training files' clients. Give each client a "
                    f"{split} file of its own, or leave this one out and pass --{split} FRACTION."
                )
            names[path] = known or own
    _refuse_namesakes(names, splits)
    ending = shared_steps([name[::-1] for name in names.values()])
    return {path: "/".join(name[: len(name) - ending]) for path, name in names.items()}


def _steps(path: str) -> Steps:
    stem = re.sub(rf"(?i)(\.[a-z]+)??{PACKED}", "", path, count=1)
    return tuple(filter(None, stem.split("/"))) or ("data",)


def _bare(steps: Steps, splits: Sequence[str]) -> Steps:
    return tuple(filter(None, (without_words_for(splits, step) for step in steps))) or ("data",)


def _below_shared_folders(files: Mapping[str, Steps]) -> dict[str, Steps]:
    folders = shared_steps(list(files.values()))
    return {path: steps[folders:] for path, steps in files.items()}


def _folded(steps: Steps) -> Steps:
    return tuple(map(folded, steps))


def _refuse_namesakes(names: Mapping[str, Steps], splits: Mapping[str, str]) -> None:
    first_with: dict[tuple[str, Steps], str] = {}
    for path, name in names.items():
        if (first := first_with.setdefault((splits[path], _folded(name)), path)) != path:
            raise FedtfError(f"{first} and {path} name the same client. Join or rename them.")
