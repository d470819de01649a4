"""Converting a gigabyte of text, as whole processes, against merely loading it."""

import sys
from concurrent.futures import ThreadPoolExecutor

import generated
from harness import command, compare, converting, scratch

folder = scratch()
SKLEARN = "import sys, sklearn.datasets as d; d.load_svmlight_file(sys.argv[1])"
ARROW = "import sys, pyarrow.csv as c; c.read_csv(sys.argv[1])"


def ours(kind, path, *before):
    return converting(folder, kind, "--source", path, before=before)


for name, target, repeats in (("rows", 3, 3), ("rows.bz2", 5, 1)):
    path = generated.epsilon(folder / name, 33_000, packed=name.endswith("bz2"))
    peers = {"scikit-learn loading it": command(sys.executable, "-c", SKLEARN, path)}
    work = f"1 GB of LIBSVM {name}"
    compare(work, ours("libsvm", path), peers, target=target, repeats=repeats, warm=False)

for name, numbers, texts in (("100 numbers", 100, 0), ("8 numbers and 6 texts", 8, 6)):
    path = generated.table(folder / "table.csv", 1e9, numbers, texts)
    peers = {"pyarrow loading it": command(sys.executable, "-c", ARROW, path)}
    compare(f"1 GB of CSV, {name}", ours("csv", path), peers, target=0.25, repeats=3, warm=False)

path = generated.epsilon(folder / "rows", 100_000)
one, two = (ours("epsilon", path, "taskset", "--cpu-list", cores) for cores in ("0", "0,1"))
half = generated.epsilon(folder / "half", 50_000)


def halves():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda core: ours("epsilon", half, "taskset", "--cpu-list", core)(), "01"))


compare(
    "3 GB of Epsilon on two cores",
    two,
    {"one core": one},
    target=1.6,
    limit=("half of it on each core, as two jobs", halves),
    repeats=2,
    warm=False,
)
