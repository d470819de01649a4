import argparse

EXAMPLES = """\
  fedtf export out/mnist --client 3 --out out/site-3
  fedtf export out/visits --client Lisbon --out out/lisbon"""


def id_or_name(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DIR")
    parser.add_argument(
        "--client", required=True, type=id_or_name, metavar="I", help="its id, or its name"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace a fedtf dataset there")


def run(arguments: argparse.Namespace) -> None:
    from fedtf.records.export import export

    print(export(arguments.dataset, arguments.client, arguments.out, arguments.overwrite))
