import argparse

from fedtf.terminal import printable

EXAMPLES = """\
  fedtf plot out/cifar --out labels.png
  fedtf plot out/cifar --kind sizes --split test --out sizes.svg"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", metavar="DIR")
    add("--out", required=True, metavar="FILE", help="a .png, .svg or .pdf file")
    add("--split", default="train", metavar="S", help="default: train")
    add(
        "--kind",
        choices=["auto", "bars", "heatmap", "sizes"],
        default="auto",
        help="default: bars for up to 50 clients and 20 classes, else a heat map",
    )


def run(arguments: argparse.Namespace) -> None:
    from fedtf.records.inspection.plot import plot, save

    save(plot(arguments.dataset, arguments.split, arguments.kind), arguments.out)
    print(f"Wrote {printable(arguments.out)}")
