"""Decides which rows are used, and in which split, in the order of `select`."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from fedtf.errors import FedtfError
from fedtf.pipelines import columns
from fedtf.pipelines.options import Selection, flag
from fedtf.pipelines.partitioners.base import equal_sizes, ranks, scattered
from fedtf.pipelines.planning import holdouts
from fedtf.pipelines.planning.classes import class_named
from fedtf.pipelines.planning.overlap import settle_overlap
from fedtf.pipelines.planning.pool import TEST, TRAIN, UNUSED, VALIDATION, Pool
from fedtf.records.schema import SPLITS


def select(
    pool: Pool, wanted: Selection, owners: np.ndarray | None, seed: int
) -> tuple[Pool, np.ndarray, list[str]]:
    """The pool, relabelled if classes were chosen; each row's split or `UNUSED`; and notes."""
    split = pool.origin.copy()
    if wanted.classes:
        pool = _relabelled(pool, wanted.classes)
        split[pool.labels < 0] = UNUSED
    _apply_saved_rows(pool, wanted, split)
    notes = settle_overlap(pool, split, wanted.overlap == "drop")
    groups = columns.compact(pool.keys[wanted.group]) if wanted.group else None
    # A generator for each draw, so that changing one option leaves the other draws alone.
    rngs = np.random.default_rng([seed, 1]).spawn(4)
    training_rows = np.count_nonzero(split == TRAIN)
    for target, size, rng in (
        (TEST, wanted.test, rngs[0]),
        (VALIDATION, wanted.validation, rngs[1]),
    ):
        if size:
            count = int(size) if size >= 1 else max(1, round(size * training_rows))
            _hold_out(pool, split, target, count, owners, groups, rng)
    if groups is not None:
        _check_groups_apart(groups, split)
    if wanted.limit:
        _limit(pool, split, TRAIN, wanted.limit, wanted.balanced, rngs[2])
    if wanted.test_limit:
        _limit(pool, split, TEST, wanted.test_limit, wanted.balanced, rngs[3])
    if not (split == TRAIN).any():
        raise FedtfError("No training rows are left. Check the source and the selection.")
    return pool, split, notes


def _relabelled(pool: Pool, wanted: tuple[str, ...]) -> Pool:
    if pool.class_names is None:
        raise FedtfError("--classes needs classes, and these labels are for regression.")
    old = columns.numbered(pool.class_names)
    names = columns.sorted_names(class_named(name, pool.class_names) for name in wanted)
    new = np.full(len(old), -1, np.int32)
    new[columns.positions(names, old)] = np.arange(len(names))
    return replace(pool, labels=new[pool.labels], class_names=names)


def _apply_saved_rows(pool: Pool, wanted: Selection, split: np.ndarray) -> None:
    usable, taken = split != UNUSED, np.zeros(len(split), bool)
    for target, option in enumerate(("rows", "validation_rows", "test_rows")):
        saved = getattr(wanted, option)
        if saved is None:
            continue
        _check_saved(saved, flag(option))
        origin = target if SPLITS[target] in pool.data_rows else TRAIN
        chosen = usable & (pool.origin == origin) & np.isin(pool.rows, saved)
        if np.count_nonzero(chosen) < len(saved):
            raise FedtfError(
                f"{flag(option)} has row {np.setdiff1d(saved, pool.rows[chosen])[0]}, which is not "
                f"among the usable rows of the source's {SPLITS[origin]} split."
            )
        if (chosen & taken).any():
            row = pool.rows[chosen & taken][0]
            raise FedtfError(f"Row {row} is saved for two splits, which would overlap.")
        split[split == target] = UNUSED
        split[chosen] = target
        taken |= chosen


def _check_saved(saved: np.ndarray, option: str) -> None:
    if not len(saved):
        raise FedtfError(f"{option} is empty.")
    if saved.dtype.kind not in "iuf" or not columns.is_whole(saved):
        odd = next(
            (n for n in saved.tolist() if not str(n).removesuffix(".0").isdecimal()),
            saved[0].item(),
        )
        raise FedtfError(f"{option} must hold whole numbers, as source_rows, and has {odd!r:.40}.")
    rows, counts = np.unique(saved, return_counts=True)
    for row in rows[counts > 1][:1]:
        raise FedtfError(f"{option} has row {row} more than once.")


def _hold_out(
    pool: Pool,
    split: np.ndarray,
    target: int,
    count: int,
    owners: np.ndarray | None,
    groups: columns.Coded | None,
    rng: Generator,
) -> None:
    name, rows = SPLITS[target], np.flatnonzero(split == TRAIN)
    if name in pool.data_rows:
        raise FedtfError(f"The source has a {name} split of its own, so leave out --{name}.")
    if count >= len(rows):
        raise FedtfError(f"--{name} asks for {count:,} of {len(rows):,} rows, leaving no training.")
    strata = np.zeros(len(rows), np.int32) if owners is None else owners[rows]
    if groups is None:
        held = holdouts.rows_in_proportion(pool.labels[rows], strata, count, rng)
    elif np.ptp(groups.codes[rows]):
        held = holdouts.whole_groups(groups.codes[rows], strata, count, rng)
    else:
        raise FedtfError(f"--{name} cannot be held out: all training rows are of one group.")
    split[rows[held]] = target


def _check_groups_apart(groups: columns.Coded, split: np.ndarray) -> None:
    seen = np.zeros((len(groups.names), len(SPLITS)), bool)
    seen[groups.codes[split != UNUSED], split[split != UNUSED]] = True
    for group in np.flatnonzero(seen.sum(1) > 1)[:1]:
        both = " and ".join(name for name, is_in in zip(SPLITS, seen[group]) if is_in)
        raise FedtfError(
            f"The group {groups.names[group]!r} has rows in {both}. Put them in one file, and let "
            "--test draw the split. If each site numbers its own groups, make them unique."
        )


def _limit(
    pool: Pool, split: np.ndarray, target: int, limit: int, balanced: bool, rng: Generator
) -> None:
    rows = rng.permutation(np.flatnonzero(split == target))
    if target == TEST and not len(rows):
        raise FedtfError("--test-limit needs a test split. Add --test or --test-source.")
    if not balanced:
        split[rows[limit:]] = UNUSED
        return
    if pool.class_names is None:
        raise FedtfError("--balanced needs classes, and these labels are for regression.")
    labels = pool.labels[rows]
    totals = np.bincount(labels, minlength=len(pool.class_names))
    # Numbered classes may skip a number.
    occurs = np.bincount(pool.labels[pool.labels >= 0], minlength=len(totals)) > 0
    shares = np.pad(equal_sizes(limit, int(occurs.sum())), (0, int((~occurs).sum())))
    quotas = scattered(np.lexsort((-totals, ~occurs)), shares)
    for short in np.flatnonzero(totals < quotas)[:1]:
        raise FedtfError(
            f"--balanced needs {quotas[short]:,} {SPLITS[target]} rows of the class "
            f"{pool.class_names[short]!r}, which has {totals[short]:,}. "
            + ("Lower the limit." if totals[short] else "Leave it out with --classes.")
        )
    order = np.argsort(labels, kind="stable")
    split[rows[order[ranks(labels[order]) >= quotas[labels[order]]]]] = UNUSED
