import argparse
import json
import sys
from collections.abc import Iterator
from itertools import islice

from fedtf.cli.arguments import CLIENT_HELP, add_paths, client_meant
from fedtf.errors import FedtfError, whole_number
from fedtf.terminal import count_of, printable

EXAMPLES = """\
  fedtf head out/adult -n 2 --split test --client 3
  fedtf head data.tfrecord -n 1000 --json | jq '.label[0]'
  fedtf head out/cifar -n 25 --images sheet.png"""

_MOST_IMAGES = 400


def configure(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add = parser.add_argument
    add("-n", type=int, metavar="N", help="how many (default: 5, or 25 images)")
    add("--split", metavar="S", help="of a dataset (default: train)")
    add("--client", metavar="I", help=f"of a dataset: {CLIENT_HELP}")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="one JSON object a line, losing nothing")
    form.add_argument("--images", metavar="FILE.png", help="draw a labelled contact sheet")


def run(arguments: argparse.Namespace) -> None:
    from fedtf.records.dataset import StoredDataset
    from fedtf.records.inspection import head
    from fedtf.records.inspection.target import open_target

    count = (25 if arguments.images else 5) if arguments.n is None else arguments.n
    whole_number("-n", count, 0, _MOST_IMAGES if arguments.images else sys.maxsize)
    target, path = open_target(arguments.paths), arguments.paths[0]
    rows: Iterator[head.DatasetRow | head.Record]
    if isinstance(target, StoredDataset):
        client = None if arguments.client is None else client_meant(arguments.client, target)
        rows = islice(head.dataset_rows(target, arguments.split, client), count)
    elif arguments.split is None and arguments.client is None:
        rows = islice(head.file_records(target), count)
    else:
        raise FedtfError(f"--split and --client are for datasets, and {path} is not one.")

    if not arguments.images:
        for row in rows:
            print(
                json.dumps(head.lossless(row.as_json()))
                if arguments.json
                else "\n".join(row.lines())
            )
        return
    from fedtf.records.inspection import plot

    pictures = [(image, row.caption) for row in rows if (image := row.image()) is not None]
    if not pictures:
        raise FedtfError(f"The first records of {path} hold no images.")
    plot.save(plot.contact_sheet(pictures), arguments.images)
    print(f"Wrote {printable(arguments.images)}: {count_of(len(pictures), 'image')}")
