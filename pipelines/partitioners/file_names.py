"""Names a client for each source file, so that its files in all splits share the name."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import chain

from fedtf.errors import FedtfError
from fedtf.pipelines.sources.files import PACKED
from fedtf.pipelines.sources.splits import WORD, shared_steps, without_words_for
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
    # A word for a split may also be part of a name, as in Val-de-Marne.
    spared = set(WORD.findall(" ".join(chain.from_iterable(names.values()))))
    exact = {_folded(name): name for name in names.values()}
    loose = {_folded(_bare(name, SPLITS)): name for name in names.values()}
    for split, files in by_split.items():
        for path, own in _below_shared_folders(files).items():
            known = _by_ending(_bare(_steps(path), SPLITS, spared), exact)
            known = known or _by_ending(_bare(_steps(path), SPLITS), loose)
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


def _bare(steps: Steps, splits: Sequence[str], spared: Container[str] = ()) -> Steps:
    bare = (without_words_for(splits, step, spared) for step in steps)
    return tuple(filter(None, bare)) or ("data",)


def _by_ending(steps: Steps, names: Mapping[Steps, Steps]) -> Steps | None:
    endings = (_folded(steps[start:]) for start in range(len(steps)))
    return next((names[ending] for ending in endings if ending in names), None)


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
