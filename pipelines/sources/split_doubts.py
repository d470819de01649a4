"""Names of files that make it unsafe to train on those that are of no held-out split."""

import re
from collections.abc import Iterator
from itertools import chain

from fedtf.pipelines.sources.splits import WORD, shared_steps

# Too loose to choose a split by: `latest` has one, and `te` is also Telugu.
_HELD_OUT_PART = "test|tst|e?val(id(ation)?)?|vld|dev"
_SHORT_HELD_OUT = {"te", "ts", "va"}

type _Splits = dict[str, str | None]
type _Words = dict[str, tuple[str, ...]]


def doubt_about(splits: _Splits, has_test_source: bool) -> str | None:
    """`splits` has each path's, or None."""
    above = shared_steps([tuple(path.split("/")) for path in splits])
    own = {path: path.split("/", above)[-1] for path in splits}
    words = {
        path: tuple(word.lower() for word in re.findall(rf"{WORD.pattern}|[^\W_]", name))
        for path, name in own.items()
    }
    doubts = chain(
        _unnamed_beside_named(splits, has_test_source),
        _merged_beside_a_part(words),
        _hinted_at(splits, words),
    )
    return next(doubts, None)


def _unnamed_beside_named(splits: _Splits, has_test_source: bool) -> Iterator[str]:
    """It may hold the rows of all splits. Only a few sites' names can have `train` by chance."""
    named = [path for path in splits if splits[path]]
    held_out = [path for path in named if splits[path] != "train"]
    telling = held_out or (named if has_test_source or 2 * len(named) >= len(splits) else [])
    for other in (path for path in splits if telling and not splits[path]):
        yield f"{telling[0]} is named for the {splits[telling[0]]} split, and {other} for none"


def _merged_beside_a_part(words: _Words) -> Iterator[str]:
    """Such as `trainval` beside `val` or `train`."""
    spelt = dict.fromkeys(("valid", "validation", "dev"), "val") | {"trainval": "train val"}
    paths = {" ".join(spelt.get(w, w) for w in own) + " ": path for path, own in words.items()}
    for name, path in paths.items():
        for part in (name.replace("train val ", one, 1) for one in ("val ", "train ")):
            if paths.get(part, path) != path:
                yield f"{path} may hold the rows of {paths[part]} too"


def _hinted_at(splits: _Splits, words: _Words) -> Iterator[str]:
    """The unnamed paths that the others show to be held out, as `mnisttrain` does `mnisttest`."""
    names = {"".join(own) for own in words.values()}
    has_training = "train" in splits.values()
    are_short = all({"tr", *_SHORT_HELD_OUT} & set(own) for own in words.values())
    are_short &= any("tr" in own for own in words.values())
    for path in (path for path in splits if not splits[path]):
        own, name = words[path], "".join(words[path])
        twins = {
            name[: part.start()] + word + name[part.end() :]
            for part in re.finditer(_HELD_OUT_PART, name)
            for word in ("train", "trn", *[""] * (part[0] in ("test", "tst")))
        }
        if (
            twins & names
            or (has_training and any(word.startswith("test") for word in own))
            or (are_short and "tr" not in own)
        ):
            yield f"{path} may hold held-out rows, but is not plainly named so"
