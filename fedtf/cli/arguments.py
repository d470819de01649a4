"""The arguments that several commands share."""

import argparse
from typing import TYPE_CHECKING

from fedtf.errors import FedtfError

if TYPE_CHECKING:
    from fedtf.records.dataset import StoredDataset

CLIENT_HELP = "its id or name, or id:I or name:NAME where it could be either"


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="a dataset, or TFRecord files, folders, globs or -"
    )


def client_meant(text: str, stored: StoredDataset) -> int | str:
    """An id or a name. Sites are often named by numbers, which are not their ids."""
    names, first = stored.manifest.client_names or (), stored.manifest.first_client
    if text not in names:
        if text.startswith("name:"):
            return text.removeprefix("name:")
        number = text.removeprefix("id:")
        return int(number) if _is_number(number) else text
    if _is_number(text) and 0 <= (place := int(text) - first) < len(names) and names[place] != text:
        raise FedtfError(
            f"One client has the name {text}, and another, named {names[place]}, has that id. "
            f"Give --client name:{text} or id:{text}."
        )
    return text


def _is_number(text: str) -> bool:
    return text.removeprefix("-").isdecimal()
