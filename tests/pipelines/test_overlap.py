"""Rows that two splits or files of a source share."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.pipelines.columns import Coded
from fedtf.pipelines.planning.merged_files import check_none_is_merged
from fedtf.pipelines.planning.overlap import settle_overlap
from fedtf.pipelines.planning.pool import TEST, TRAIN, UNUSED, Pool
from fedtf.pipelines.planning.repeats import with_column
from fedtf.pipelines.sources.base import Block
from fedtf.pipelines.steps.fingerprints import fingerprints
from support import stored

X, Y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) % 2


def table(rows):
    lines = (f"{X[row, 0]},town{row // 30},{'ab'[Y[row]]}\n" for row in rows)
    return "x,town,label\n" + "".join(lines)


def settled(training, held_out, drops=False):
    origin = np.repeat(np.int8([TRAIN, TEST]), [len(training), len(held_out)])
    values = np.concatenate([training, held_out])[:, None]
    pool = Pool(
        origin=origin,
        rows=np.arange(len(origin)),
        labels=np.zeros(len(origin)),
        class_names=None,
        keys={},
        data_rows={},
        fingerprints=fingerprints(values, Block(values, values, str)),
    )
    return settle_overlap(pool, split := origin.copy(), drops), split


def test_a_whole_table_beside_its_part_is_refused_dropped_or_kept(convert, file, small_blocks):
    file("train_full.csv", table(range(60)))
    source = file("val.csv", table(range(59, 47, -1))).parent
    with pytest.raises(FedtfError, match="12 of the 12 validation rows"):
        convert("csv", source=source)
    out = convert("csv", source=source, overlap="drop")
    assert "Dropped 12 training rows" in str(out)
    assert (stored(out).rows.tolist(), len(stored(out, "validation").y)) == (list(range(48)), 12)
    assert len(stored(convert("csv", source=source, overlap="keep")).y) == 60
    assert len(stored(convert("csv", source=source, rows=range(48))).y) == 48


def test_plainly_named_files_may_share_a_few_rows_for_a_trial(convert, file):
    source = file("train.csv", table(range(300))).parent
    file("test.csv", table(range(100)))
    assert "100 of the 100 test rows" in str(convert("csv", source=source))
    file("test.csv", table(range(101)))
    with pytest.raises(FedtfError, match="--overlap drop"):
        convert("csv", source=source)


def test_a_merged_file_is_not_read_beside_its_parts(convert, file):
    file("north.csv", table(range(8)))
    source = file("south.csv", table(range(8, 20))).parent
    assert len(stored(convert("csv", source=source)).y) == 20
    file("all.csv", table(range(20)))
    with pytest.raises(FedtfError, match=r"all\.csv are also in other files, such as .*south\.csv"):
        convert("csv", source=source, test=0.2)
    assert len(stored(convert("csv", source=source, overlap="keep")).y) == 40


def test_a_sample_is_not_read_beside_its_table(convert, file):
    file("visits.csv", table(range(300)))
    source = file("visits_sample.csv", table(range(0, 300, 2))).parent
    with pytest.raises(
        FedtfError, match=r"sample\.csv are also in other files, such as .*visits\.csv"
    ):
        convert("csv", source=source, partition="per_file")


def check_files(*contents):
    codes = np.repeat(range(len(contents)), list(map(len, contents)))
    files = Coded(tuple(map(str, range(len(contents)))), codes)
    rows = np.concatenate(contents)
    check_none_is_merged(files, with_column(np.zeros(len(rows), np.uint64), rows))


@pytest.mark.parametrize(
    "files",
    [
        [range(200), range(200, 400), range(400), range(400, 2000)],
        [range(100 * day) for day in range(1, 8)],
        [range(200), range(200, 400), range(400), range(400)],
    ],
)
def test_copies_are_found_among_any_files(files):
    with pytest.raises(FedtfError, match="read twice"):
        check_files(*files)


@pytest.mark.parametrize("kinds", [2, 30, 1000, 30_000])
@pytest.mark.parametrize("sizes", [[500, 500], [5000, 150, 150], [5] * 2000, [120] * 300])
def test_files_whose_rows_repeat_by_nature_are_not_merged(kinds, sizes):
    rng = np.random.default_rng(0)
    for _ in range(5):
        assert check_files(*(rng.integers(kinds, size=size) for size in sizes)) is None


def test_sites_may_have_equal_rows(convert, file):
    for site in ("oslo", "bergen"):
        source = file(
            f"{site}.csv", "site,hour,label\n" + "".join(f"{site},{n},0\n" for n in range(24))
        )
    assert len(stored(convert("csv", source=source.parent, partition="column:name=site")).y) == 48


def test_a_rounded_copy_in_an_npz_is_found(convert, npz):
    source = npz("a.npz", x=X[:6], y=Y[:6], x_test=np.float32(X[4:6]), y_test=Y[4:6])
    with pytest.raises(FedtfError, match="2 of the 2 test rows"):
        convert("npz", source=source)


def test_arrays_are_taken_as_given_unless_dropping_is_asked_for(convert):
    arrays = {"train": (X, Y), "test": (X[100:], Y[100:])}
    assert len(stored(convert(arrays)).y) == 300
    np.testing.assert_array_equal(stored(convert(arrays, overlap="drop")).x, X[:100])
    with pytest.raises(FedtfError, match="--overlap"):
        convert(arrays, overlap="remove")


def test_sparse_rows_match_in_blocks_of_any_width(convert, file, small_blocks):
    rows = [f"{n % 2} {n % 9 + 1}:{n}.5 {n + 10}:1\n" for n in range(40)]
    file("a.t", "".join(rows[::4]))
    out = convert("libsvm", source=file("a", "".join(rows)).parent, overlap="drop")
    assert stored(out).rows.tolist() == [n for n in range(40) if n % 4]


def test_a_merged_adult_csv_is_refused(convert, file):
    row = "39,Private,{},HS-grad,9,Divorced,Sales,Wife,White,Male,0,0,40,Cuba,>50K\n"
    file("adult.test", "".join(map(row.format, range(400, 600))))
    with pytest.raises(FedtfError, match="200 of the 200 test rows"):
        convert("adult", source=file("adult.csv", "".join(map(row.format, range(600)))).parent)


@pytest.mark.parametrize("kinds", [2, 30, 1000, 30_000])
@pytest.mark.parametrize("sizes", [(5000, 1000), (5000, 30), (300, 5000)])
def test_rows_that_repeat_by_nature_are_no_leak(kinds, sizes):
    rng = np.random.default_rng(0)
    for _ in range(20):
        even = [rng.integers(kinds, size=size) for size in sizes]
        for splits in (even, [rng.zipf(1.3, size) % kinds for size in sizes]):
            assert UNUSED not in settled(*splits)[1]


@pytest.mark.parametrize(
    "training", [range(5000), range(4500, 4600), range(4970), [*range(5000), *range(4000)]]
)
def test_a_leak_is_found_whichever_holds_the_other(training):
    with pytest.raises(FedtfError, match="held both splits"):
        settled(training, range(4000, 5000))


@pytest.mark.parametrize(
    ("training", "count"), [(range(4500), "500"), ([*range(5000)] * 2, "1,000")]
)
def test_what_may_be_no_leak_is_counted(training, count):
    (note,), _ = settled(training, range(4000, 5000))
    assert f"include {count} of the 1,000 test rows" in note
    assert not settled(range(4005), range(4000, 5000))[0]


@given(*[st.lists(st.sampled_from([0, -0.0, 1, -3, 0.5, 2**40, 2**40 + 1]), min_size=1)] * 2)
def test_dropping_takes_exactly_the_training_rows_that_are_held_out(training, held_out):
    _, split = settled(training, held_out, drops=True)
    kept = [UNUSED if row in held_out else TRAIN for row in training]
    assert split.tolist() == kept + [TEST] * len(held_out)
