import argparse
import tempfile
from pathlib import Path

from fedtf.quiet import import_quietly

EXAMPLES = """\
  fedtf demo
  fedtf demo --out out/digits"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="keep the dataset here")


def run(arguments: argparse.Namespace) -> None:
    import_quietly("tensorflow")
    from fedtf.demo import demo

    with tempfile.TemporaryDirectory() as temporary:
        demo(arguments.out or str(Path(temporary) / "digits"))
