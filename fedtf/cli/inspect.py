import argparse
import json

from fedtf.cli.arguments import add_paths
from fedtf.errors import whole_number

EXAMPLES = """\
  fedtf inspect out/mnist
  fedtf inspect out/mnist --json | jq .splits.train.client_sizes
  fedtf inspect 'data/train-*.tfrecord.gz' --spec > spec.py"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print everything, as one JSON object")
    form.add_argument("--spec", action="store_true", help="print a tf.io spec that parses it")
    parser.add_argument(
        "--sample", type=int, metavar="N", help="count all records, but look into only the first N"
    )


def run(arguments: argparse.Namespace) -> None:
    from fedtf.records.dataset import StoredDataset
    from fedtf.records.inspection import features, overview
    from fedtf.records.inspection.spec import spec
    from fedtf.records.inspection.target import open_target

    if arguments.sample is not None:
        whole_number("--sample", arguments.sample, 1)
    target = open_target(arguments.paths)
    if not isinstance(target, StoredDataset):
        report = features.of_files(target, arguments.sample)
        lines = overview.files_lines(report)
    else:
        report = overview.dataset_report(target) if arguments.json or arguments.spec else {}
        lines = overview.dataset_lines(target)
    if arguments.json:
        print(json.dumps(report))
    else:
        print(spec(report) if arguments.spec else "\n".join(lines))
