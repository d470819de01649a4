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

    def means(word: str, pattern: str) -> bool:
        return re.fullmatch(f"(data|set|x)?({pattern})(data|set|x)*", word) is not None

    patterns = split_patterns(lambda p: has_test or any(means(w, p) for ws in own for w in ws))
    return [
        next((split for word in words for split, p in patterns.items() if means(word, p)), None)
        for words in own
    ]


def _words(path: str) -> list[str]:
    # LIBSVM's own habit is `a9a.t` and `a9a.tr`.
    spelt_out = re.sub(r"(?i)[\W_]tr$", " train", re.sub(r"(?i)[\W_]t$", " test", path))
    joined = re.sub(r"(?i)(h[oe]ld)[\W_]?out", r"\1out", spelt_out)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", joined)]
