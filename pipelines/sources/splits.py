"""Which split the name of a file or an array means."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from functools import reduce
from itertools import chain, takewhile
from typing import NamedTuple

from fedtf.errors import FedtfError

_WORDS = {
    "train": "train(ing|val)?",
    "validation": "val|valid|validation|dev",
    "test": "test(ing)?",
}
_HELD_OUT = "eval|evaluation|holdout|heldout"
# The habits of LIBSVM and of UCI, as in `a9a.t` and `optdigits.tra`.
_SHORT = {"train": "tr|tra|trn", "test": "t|tes|tst"}
SPLIT_SUFFIXES = "|".join([*_WORDS.values(), _HELD_OUT, *_SHORT.values()])
_TRAIN_VAL = f"(?i)train[ ._-]({_WORDS['validation']})"
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

type _Words = tuple[str, ...]


def split_patterns(occurs: Callable[[str], bool]) -> dict[str, str]:
    """The words for each split. `eval` is the test split, unless a word for that also `occurs`."""
    held_out = "validation" if occurs(_WORDS["test"]) else "test"
    return _WORDS | {held_out: f"{_WORDS[held_out]}|{_HELD_OUT}"}


def splits_of_files(paths: Sequence[str], tests: Sequence[str] = ()) -> list[str | None]:
    """By each path's word for a split, leaving out the words that all the paths have.

    `tests` are the files that were given as the test split.
    """
    own = list(map(_words, paths))
    for shared in reduce(Counter.__and__, map(Counter, own)).elements():
        for words in own:
            words.remove(shared)

    patterns = split_patterns(lambda p: bool(tests) or any(_means(w, p) for ws in own for w in ws))
    meant = [_meanings(words, patterns) for words in own]
    usual = {side for found in meant if len(found) == 1 for side in found[0].sides}
    rivals: dict[tuple[_Words, _Words], set[str]] = defaultdict(set)
    for meaning in chain.from_iterable(meant):
        rivals[meaning.sides].add(meaning.split)
    twinned = _with_twins(paths, tests)

    def split_of(path: str, found: list[_Meaning]) -> str | None:
        """Of several words, as in `Val-de-Marne/train.csv`, each clue keeps the likelier."""
        if path in twinned:
            return "train"
        has_test = any(_means(meaning.word, _WORDS["test"]) for meaning in found)
        clues: tuple[Callable[[_Meaning], object], ...] = (
            lambda m: len(rivals[m.sides]) > 1,  # Another path differs only in this word.
            lambda m: m.split == "train" and re.search(_TRAIN_VAL, path),
            lambda m: sum(other.split == m.split for other in found) > 1,  # It is named twice.
            lambda m: not (has_test and _means(m.word, _HELD_OUT)),  # As in `holdout_test`.
            lambda m: usual.intersection(m.sides),  # Other paths have their only word there.
            lambda m: re.search(rf"(?i)(^|/){m.word}($|[/.])", path),
        )
        for clue in clues if len(found) > 1 else ():
            found = list(filter(clue, found)) or found
        if len({meaning.split for meaning in found}) > 1:
            raise FedtfError(f"{path} is named for more than one split. Rename it.")
        return found[0].split if found else None

    return list(map(split_of, paths, meant))


def _with_twins(paths: Sequence[str], tests: Sequence[str]) -> set[str]:
    """Those that have a word for training where a test file, otherwise the same, has its own."""
    if not tests:
        return set()
    steps = {path: tuple(path.split("/")) for path in (*paths, *tests)}
    above = shared_steps(list(steps.values()))
    own = {path: "/".join(steps[path][above:]) for path in steps}
    twins = {without_words_for(["test"], own[test]) for test in tests}
    return {path for path in paths if own[path] != without_words_for(["train"], own[path]) in twins}


def shared_steps(paths: list[tuple[str, ...]]) -> int:
    """How many first steps all have in common, leaving each at least one."""
    levels = zip(*(steps[:-1] for steps in paths))
    return len(list(takewhile(lambda level: len(set(level)) == 1, levels)))


class _Meaning(NamedTuple):
    split: str
    word: str
    sides: tuple[_Words, _Words]  # the words that it comes after, and those that it comes before


def _meanings(words: list[str], patterns: dict[str, str]) -> list[_Meaning]:
    return [
        _Meaning(split, word, (("after", *words[:at]), ("before", *words[at + 1 :])))
        for at, word in enumerate(words)
        for split, pattern in patterns.items()
        if _means(word, pattern)
    ]


def splits_of_names(names: Sequence[str]) -> dict[str, str]:
    """For each split, the name that is its own or else the only one that means it."""
    patterns = split_patterns(lambda pattern: any(_means(name, pattern) for name in names))
    meant = {
        split: [split] if split in names else [name for name in names if _means(name, pattern)]
        for split, pattern in patterns.items()
    }
    return {found[0]: split for split, found in meant.items() if len(found) == 1}


def without_words_for(splits: Iterable[str], name: str, spared: Container[str] = ()) -> str:
    """`oslo` for `oslo_train` or `TestOslo`."""
    words = "|".join(_WORDS[s] if s == "train" else f"{_WORDS[s]}|{_HELD_OUT}" for s in splits)
    spelt_out = re.sub(r"(?i)(?<=train)[ ._-]val(id(ation)?)?$", "", _spelt_out(name))
    marked = WORD.sub(
        lambda w: "\0" if _means(w[0].lower(), words) and w[0] not in spared else w[0], spelt_out
    )
    return re.sub(r"[ ._-]*(\0[ ._-]*)+", "_", marked).strip("_") if "\0" in marked else name


def _means(word: str, pattern: str) -> bool:
    return re.fullmatch(f"(data|set|x)?({pattern})(data|set|x)*", word) is not None


def _words(path: str) -> list[str]:
    return [word.lower() for word in WORD.findall(_spelt_out(path))]


def _spelt_out(path: str) -> str:
    for split, short in _SHORT.items():
        path = re.sub(rf"(?i)[\W_]({short})$", f" {split}", path)
    return re.sub(r"(?i)(h[oe]ld)[\W_]?out", r"\1out", path)
