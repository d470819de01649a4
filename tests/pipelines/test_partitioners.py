import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.pipelines import partitioners
from fedtf.pipelines.options import Selection
from fedtf.pipelines.planning.plan import Recipe, plan
from fedtf.pipelines.planning.pool import Pool
from support import stored

DRAWN = [
    "iid",
    "stratified",
    "shards:per_client=2",
    "dirichlet:alpha=0.05",
    "dirichlet:alpha=0.5,min_size=2",
    "dirichlet:alpha=0.05,equal=true",
    "classes:per_client=1",
    "classes:per_client=2",
    "quantity:sigma=2",
    "sizes:1,2,7",
    "feature:column=age,strictness=0.5",
    lambda labels, clients, rng: np.arange(len(labels)) % clients,
]
BALANCED = np.arange(6000) // 600


def planned(spec, labels, clients=None, test=(), seed=0, keys=None, **selection):
    sizes = {"train": len(labels), "test": len(test)}
    every = np.concatenate([labels, np.array(test, labels.dtype)])
    pool = Pool(
        origin=np.repeat(np.int8([0, 2]), list(sizes.values())),
        rows=np.concatenate([np.arange(size) for size in sizes.values()]),
        labels=every,
        class_names=None if labels.dtype.kind == "f" else tuple(map(str, range(every.max() + 1))),
        keys=keys or {"age": np.arange(len(every)) % 50},
        data_rows={split: size for split, size in sizes.items() if size},
    )
    partitioner = partitioners.parse(spec)
    recipe = Recipe(
        partitioner=partitioner, clients=clients, seed=seed, selection=Selection(**selection)
    )
    return plan(pool, recipe)


def skew(counts):
    return np.abs(counts / counts.sum(1, keepdims=True) - 0.1).sum(1).mean() / 2


@st.composite
def awkward_labels(draw):
    """Skewed, sorted, tiny and single-class ones."""
    sizes = draw(st.lists(st.sampled_from([0, 1, 2, 7, 60]), min_size=1, max_size=5).filter(any))
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return labels if draw(st.booleans()) else np.random.default_rng(0).permutation(labels)


def test_the_property_test_covers_the_table():
    names = {spec.partition(":")[0] for spec in DRAWN if isinstance(spec, str)}
    assert names | {"column", "per_file", "file"} == set(partitioners.PARTITIONERS)


@pytest.mark.parametrize("spec", DRAWN)
@given(labels=awkward_labels(), clients=st.integers(1, 9), seed=st.integers(0, 99))
def test_every_partitioner_keeps_the_rules(spec, labels, clients, seed):
    name = str(spec).partition(":")[0]
    clients = 3 if name == "sizes" else clients
    totals = np.bincount(labels)
    each = 2 if "=2" in str(spec) and name != "quantity" else 1
    is_possible = clients * each <= len(labels)
    if name == "classes":
        is_possible = (
            np.count_nonzero(totals) <= clients * each <= np.minimum(totals, clients).sum()
        )
    if not is_possible:
        with pytest.raises(FedtfError, match=r"cannot|need"):
            planned(spec, labels, clients, seed=seed)
        return
    result = planned(spec, labels, clients, labels, seed)
    assert sorted(result.positions) == [*range(2 * len(labels))]
    assert (result.positions == planned(spec, labels, clients, labels, seed).positions).all()
    train, test = result.label_counts["train"], result.label_counts["test"]
    assert train.sum(0).tolist() == test.sum(0).tolist() == totals.tolist()
    assert train.sum(1).min() >= each
    if name != "feature":
        assert np.abs(train - test).max() <= (name == "stratified")
    if name in ("iid", "stratified", "feature") or "equal" in str(spec):
        assert np.ptp(train.sum(1)) <= 1
    if name == "stratified":
        assert np.ptp(train, axis=0).max() <= 1
    if name == "classes":
        assert (np.count_nonzero(train, 1) == each).all()


@pytest.mark.parametrize("kind", ["column", "file"])
@given(labels=awkward_labels(), count=st.integers(1, 5))
def test_every_row_stays_with_its_real_owner(kind, labels, count):
    owners = np.arange(len(labels)) % count
    spec = "column:name=site" if kind == "column" else partitioners.PARTITIONERS[kind](owners)
    result = planned(
        spec, labels, keys={"site": owners}, test=(), validation=0.25 * (len(labels) > 1)
    )
    assert result.clients.tolist() == owners.tolist()
    assert sorted(result.positions) == [*range(len(labels))]
    held = result.client_sizes.get("validation", 0)
    assert np.abs(held - np.bincount(owners) / 4).max() < 2


def test_dirichlet_skew_falls_as_alpha_rises_and_no_client_is_empty():
    for option in ("", ",equal=true"):
        results = [
            planned(f"dirichlet:alpha={a}{option}", BALANCED, 50) for a in (0.01, 0.1, 1, 10, 100)
        ]
        skews = [skew(result.label_counts["train"]) for result in results]
        assert skews == sorted(skews, reverse=True)
        assert skews[0] > 0.8 > 0.1 > skews[-1]
    began = time.process_time()
    assert planned("dirichlet:alpha=0.01", BALANCED, 1000).client_sizes["train"].min() >= 1
    assert (
        time.process_time() - began < 10
    )  # Not a benchmark: drawing until none is empty never ends.


def test_iid_is_mixed_on_sorted_labels_and_even_in_every_split():
    result = planned("iid", BALANCED, 7, test=BALANCED[::7])
    assert skew(result.label_counts["train"]) < 0.06
    assert np.ptp(result.client_sizes["test"]) <= 1


def test_classes_occur_in_many_combinations():
    counts = planned("classes:per_client=2", BALANCED, 200).label_counts["train"]
    assert len(np.unique(counts > 0, axis=0)) > 35


def test_sizes_are_in_proportion_and_quantity_is_log_normal():
    assert planned("sizes:100,200,700", BALANCED).client_sizes["train"].tolist() == [
        600,
        1200,
        4200,
    ]
    sizes = planned("quantity:sigma=1", np.zeros(400_000, int), 500).client_sizes["train"]
    assert np.log(sizes).std() == pytest.approx(1, abs=0.1)


def test_feature_gives_ranges_that_blur_and_that_test_rows_follow():
    age = np.random.default_rng(0).exponential(size=8000)
    links = []
    for strictness in (1, 0.5, 0):
        spec = f"feature:column=age,strictness={strictness}"
        clients = planned(spec, BALANCED, 5, BALANCED[::3], keys={"age": age}).clients
        links.append(np.corrcoef(clients[6000:], np.argsort(np.argsort(age[6000:])))[0, 1])
        if strictness == 1:
            assert (np.diff(clients[np.argsort(age)]) >= 0).all()
    assert links[0] > 0.95 > links[1] > 0.5 > 0.1 > abs(links[2])


@pytest.mark.parametrize("spec", DRAWN)
def test_float_labels_work_unless_classes_are_needed(spec):
    labels = np.linspace(0, 1, 900)
    if str(spec).startswith(("dirichlet", "classes")):
        with pytest.raises(FedtfError, match="needs classes"):
            planned(spec, labels, 3)
    else:
        sizes = planned(spec, labels, 3, test=labels).client_sizes
        np.testing.assert_allclose(sizes["test"], sizes["train"], rtol=0.2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("dirichlett", "Choose from: iid, stratified"),
        ("dirichlet:alfa=1", "Choose from: alpha, min_size, equal"),
        ("dirichlet:alpha=0", "above 0"),
        ("dirichlet:alpha=nan", "above 0"),
        ("dirichlet:equal=maybe", "true or false"),
        ("shards:per_client=1.5", "whole number"),
        ("column", "needs name"),
        ("sizes:1,2", "Leave out --clients"),
        (lambda labels, clients, rng: labels * 0, "client 1 with no training rows"),
        (lambda labels, clients, rng: labels, "from 0 to 2"),
        (lambda labels: labels, r"\(labels, clients, rng\)"),
    ],
)
def test_a_bad_request_says_why(spec, message):
    with pytest.raises(FedtfError, match=message):
        planned(spec, BALANCED, 3)


@given(
    st.sampled_from(list(partitioners.PARTITIONERS)[:-1]),
    st.text("alphsigm=,.:0123456789-e ", max_size=14),
)
def test_any_spec_is_refused_or_survives_the_recipe(name, options):
    try:
        partitioner = partitioners.parse(f"{name}:{options}")
    except FedtfError:
        return
    assert partitioners.parse(partitioners.describe(partitioner)) == partitioner


def test_owners_come_from_files_and_may_miss_a_split(convert, tmp_path):
    np.save(tmp_path / "a.npy", [2, 0, 0, 1])
    (tmp_path / "b.txt").write_text("2\n2\n")
    arrays = {"train": (np.eye(4), [0, 1, 0, 1]), "test": (np.eye(4)[:2], [0, 1])}
    out = convert(arrays, partition=f"file:path={tmp_path}/a.npy,test={tmp_path}/b.txt")
    assert (stored(out).clients.tolist(), stored(out, "test").clients.tolist()) == (
        [2, 0, 0, 1],
        [2, 2],
    )
    assert str(tmp_path) not in (out.path / "manifest.json").read_text()
    with pytest.raises(FedtfError, match="Add test=FILE"):
        convert(arrays, partition=f"file:path={tmp_path}/a.npy")
