import argparse

EXAMPLES = """\
  fedtf convert mnist --out out/mnist --clients 100 --partition shards:per_client=2
  fedtf convert cifar10 --source ~/data --out out/cifar --partition dirichlet:alpha=0.1
  fedtf convert csv --source visits.csv --label outcome --partition column:name=site \\
      --test 0.2 --group patient --out out/visits
  fedtf convert epsilon --out out/epsilon -- --runner DaskRunner --dask_client_address HOST:8786

partitions:
  iid, stratified, shards:per_client=2, dirichlet:alpha=0.5[,min_size=N][,equal=true],
  classes:per_client=2, quantity:sigma=1, sizes:100,200,700, feature:column=NAME[,strictness=1],
  column:name=NAME, per_file, file:path=FILE[,test=FILE]

Options after -- go to Beam."""


def size(text: str) -> float:
    """A number of rows, a fraction or a percentage."""
    if text.endswith("%"):
        return float(text[:-1]) / 100
    return int(text) if text.isdecimal() else float(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "dataset",
        metavar="DATASET",
        help="mnist, fashion_mnist, cifar10, cifar100, svhn, adult, epsilon, digits, csv, libsvm, "
        "npz, fedtf or tfds:NAME",
    )
    add("--out", required=True, metavar="DIR", help="the folder to write")
    add("--source", metavar="PATH", help="a file, folder or quoted glob; without it, download")
    add("--test-source", metavar="PATH", help="the test split's file, folder or glob")
    add("--overwrite", action="store_true", help="replace a fedtf dataset at --out")

    add = parser.add_argument_group("clients").add_argument
    add("--clients", type=int, metavar="N", help="how many (default: 10)")
    add("--partition", default="iid", metavar="SPEC", help="who gets which rows (default: iid)")
    add("--seed", type=int, default=0, metavar="N", help="for every draw (default: 0)")

    add = parser.add_argument_group("selection").add_argument
    add("--classes", metavar="A,B", help="keep these, by name or number, relabelled from 0")
    add("--overlap", choices=["drop", "keep"], help="for rows that splits or files share")
    add("--test", type=size, metavar="N|FRACTION", help="hold out a test split")
    add("--validation", type=size, metavar="N|FRACTION", help="hold out a validation split")
    add("--group", metavar="COLUMN", help="keep the rows that share this value in one split")
    add("--limit", type=int, metavar="N", help="a random subset of the training rows")
    add("--test-limit", type=int, metavar="N", help="a random subset of the test rows")
    add("--balanced", action="store_true", help="give those subsets equal classes")
    add("--rows", metavar="FILE", help="exactly these training rows (saved source_rows)")
    add("--validation-rows", metavar="FILE", help="exactly these validation rows")
    add("--test-rows", metavar="FILE", help="exactly these test rows")

    add = parser.add_argument_group("values").add_argument
    add("--label", metavar="COLUMN", help="the label's name or position; for cifar100, coarse")
    add("--task", choices=["classification", "regression"], help="default: by the labels")
    add("--dtype", choices=["float32"], help="round the values, to halve the size of float64")
    add("--drop", metavar="A,B", help="leave these columns out")
    add("--categorical", metavar="A,B", help="read these columns as categories")
    add("--missing", choices=["error", "drop", "mean"], help="default: error; for adult, drop")
    add("--na", choices=["missing", "keep"], help="whether NA or null in text is a missing value")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, where it is ambiguous")
    add("--letter-case", choices=["keep", "fold"], help="whether Yes and yes are two categories")


def run(arguments: argparse.Namespace) -> None:
    from fedtf.pipelines.convert import convert

    print(convert(**{key: value for key, value in vars(arguments).items() if key != "run"}))
