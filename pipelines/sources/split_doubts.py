"""Names of files that make it unsafe to train on those that are of no held-out split."""

import re

from fedtf.pipelines.sources.splits import shared_steps

_TRAIN_VAL = r"train(val|[ ._-]val(id(ation)?)?([./]|$))"
# Too loose to choose a split by, since `latest` has one, and `te` is also Telugu.
_TRAIN_LIKE, _TEST_LIKE, _TE = "train|trn", "test|tst", "(?<![a-z])te(?![a-z])"

type _Splits = dict[str, str | None]


def doubt_about(splits: _Splits, has_test_source: bool) -> str | None:
    """`splits` has each path's, or None."""
    above = shared_steps([tuple(path.split("/")) for path in splits])
    own = {path: path.split("/", above)[-1].lower() for path in splits}
    return (
        _unnamed_beside_named(splits, has_test_source)
        or _merged_beside_validation(splits, own)
        or _test_in_another_spelling(splits, own)
    )


def _unnamed_beside_named(splits: _Splits, has_test_source: bool) -> str | None:
    """It may hold the rows of all splits. Only a few sites' names can have `train` by chance."""
    named = [path for path in splits if splits[path]]
    held_out = [path for path in named if splits[path] != "train"]
    telling = held_out or (named if has_test_source or 2 * len(named) >= len(splits) else [])
    for other in (path for path in splits if telling and not splits[path]):
        return f"{telling[0]} is named for the {splits[telling[0]]} split, and {other} for none"
    return None


def _merged_beside_validation(splits: _Splits, own: dict[str, str]) -> str | None:
    merged = {path for path in splits if re.search(_TRAIN_VAL, own[path])}
    training = [path for path in splits if splits[path] == "train" and path in merged]
    apart = [path for path in splits if splits[path] == "validation" and path not in merged]
    return f"{training[0]} may hold the rows of {apart[0]} too" if training and apart else None


def _test_in_another_spelling(splits: _Splits, own: dict[str, str]) -> str | None:
    unnamed = [path for path in splits if not splits[path]]
    others = {name for name in own.values() if not re.search(_TEST_LIKE, name)}
    suspects = [path for path in unnamed if own[path] not in others]
    if not any(re.search(_TRAIN_LIKE, name) for name in others):
        twins = [path for path in unnamed if own[path] != re.sub(_TE, "tr", own[path]) in others]
        suspects = twins if 2 * len(twins) == len(unnamed) else []
    return f"{suspects[0]} may hold test rows, but is not plainly named so" if suspects else None
