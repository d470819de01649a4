import argparse

from fedtf.cli.arguments import CLIENT_HELP, client_meant

EXAMPLES = """\
  fedtf export out/mnist --client 3 --out out/site-3
  fedtf export out/visits --client Lisbon --out out/lisbon"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DIR")
    parser.add_argument("--client", required=True, metavar="I", help=CLIENT_HELP)
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace a fedtf dataset there")


def run(arguments: argparse.Namespace) -> None:
    from fedtf.records.dataset import StoredDataset
    from fedtf.records.export import export

    client = client_meant(arguments.client, StoredDataset(arguments.dataset))
    print(export(arguments.dataset, client, arguments.out, arguments.overwrite))
