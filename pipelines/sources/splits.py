"""Which split the name of a file or an array means."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce

_WORDS = {
    "train": "train(ing|val)?",
    "validation": "val|valid|validation|dev",
    "test": "test(ing)?",
}
_HELD_OUT = "eval|evaluation|holdout|heldout"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def split_patterns(occurs: Callable[[str], bool]) -> dict[str, str]:
    """The words for each split. `eval` is the test split, unless a word for that also `occurs`."""
    held_out = "validation" if occurs(_WORDS["test"]) else "test"
    return _WORDS | {held_out: f"{_WORDS[held_out]}|{_HELD_OUT}"}


def splits_of_files(paths: Sequence[str], has_test: bool) -> list[str | None]:
    """By each path's first word for a split, leaving out the words that all the paths have."""
    own = list(map(_words, paths))
    for shared in reduce(Counter.__and__, map(Counter, own)).elements():
        for words in own:
            words.remove(shared)

    patterns = split_patterns(lambda p: has_test or any(_means(w, p) for ws in own for w in ws))
    return [
        next((split for word in words for split, p in patterns.items() if _means(word, p)), None)
        for words in own
    ]


def splits_of_names(names: Sequence[str]) -> dict[str, str]:
    """For each split, the name that is its own or else the only one that means it."""
    patterns = split_patterns(lambda pattern: any(_means(name, pattern) for name in names))
    meant = {
        split: [split] if split in names else [name for name in names if _means(name, pattern)]
        for split, pattern in patterns.items()
    }
    return {found[0]: split for split, found in meant.items() if len(found) == 1}


def without_split_words(name: str) -> str:
    """`oslo` for `oslo_train` or `TestOslo`."""
    any_split = "|".join([*_WORDS.values(), _HELD_OUT])
    marked = _WORD.sub(lambda w: "/" if _means(w[0].lower(), any_split) else w[0], _spelt_out(name))
    return re.sub(r"[ ._-]*(/[ ._-]*)+", "_", marked).strip("_") if "/" in marked else name


def _means(word: str, pattern: str) -> bool:
    return re.fullmatch(f"(data|set|x)?({pattern})(data|set|x)*", word) is not None


def _words(path: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(_spelt_out(path))]


def _spelt_out(path: str) -> str:
    # LIBSVM's own habit is `a9a.t` and `a9a.tr`.
    spelt_out = re.sub(r"(?i)[\W_]tr$", " train", re.sub(r"(?i)[\W_]t$", " test", path))
    return re.sub(r"(?i)(h[oe]ld)[\W_]?out", r"\1out", spelt_out)
