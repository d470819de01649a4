"""The arguments that several commands share."""

import argparse
from typing import TYPE_CHECKING

from fedtf.errors import FedtfError

if TYPE_CHECKING:
    from fedtf.records.dataset import StoredDataset

CLIENT_HELP = "its id or name, or id:I or name:NAME where it could be either"


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="a dataset, or TFRecord files, folders or globs"
    )


def client_meant(text: str, stored: "StoredDataset") -> int | str:
    """An id or a name. Sites are often named by numbers, which are not their ids."""
    names, first = stored.manifest.client_names or (), stored.manifest.first_client
    kind, _, rest = text.partition(":")
    if kind == "name" and text not in names:
        return rest
    number = rest if kind == "id" and text not in names else text
    if not number.removeprefix("-").isdecimal():
        return text
    if text not in names:
        return int(number)
    if 0 <= (place := int(number) - first) < len(names) and names[place] != text:
        raise FedtfError(
            f"One client has the name {text}, and another, named {names[place]}, has that id. "
            f"Give --client name:{text} or id:{text}."
        )
    return text
