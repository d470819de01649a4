"""The manifest: the file that makes a folder a dataset, and vouches for all the others."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedtf.errors import FedtfError
from fedtf.records import storage
from fedtf.records.schema import Schema

MANIFEST = "manifest.json"
FORMAT_VERSION = 1
REMEDY = "Copy or convert the dataset again or, if it was replaced while open, load it again."


@dataclass(frozen=True)
class FileEntry:
    name: str
    rows: int
    checksum: str


@dataclass(frozen=True, kw_only=True)
class Split:
    """Statistics are per channel. For images `mean` and `std` are on the unit scale."""

    rows: int
    files: list[FileEntry]
    mean: list[float]
    std: list[float]
    min: list[float]
    max: list[float]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    recipe: dict[str, Any]
    schema: Schema
    # Client ids count up from `first_client`, which is 0 except in a site's export.
    first_client: int
    num_clients: int
    client_names: list[str] | None
    # The training split's `mean` and `std` over all clients, which an export keeps.
    pooled: dict[str, list[float]]
    splits: dict[str, Split]
    # The checksums of the files that hold no records, by name.
    side_files: dict[str, str]

    @property
    def na(self) -> str | None:
        """The one option that new rows are read by too."""
        return self.recipe.get("options", {}).get("na")

    @property
    def lasting_recipe(self) -> dict[str, Any]:
        """What says how new rows become like these, and nothing of other rows or clients."""
        embedding = {"embedding": self.recipe["embedding"]} if "embedding" in self.recipe else {}
        return embedding | {"options": {"na": self.na} if self.na else {}}

    def file_names(self) -> set[str]:
        """Of all the dataset's files."""
        records = (file.name for split in self.splits.values() for file in split.files)
        return {MANIFEST, *self.side_files, *records}

    def write(self, folder: Path) -> None:
        body = {"format": "fedtf", "format_version": FORMAT_VERSION, **vars(self)}
        sealed = json.dumps({**body, "checksum": _seal(body)}, default=vars, indent=1)
        storage.write(folder / MANIFEST, sealed.encode() + b"\n")

    @staticmethod
    def read(folder: Path) -> Manifest:
        path = folder / MANIFEST
        try:
            body = json.loads(storage.read(path))
        except FileNotFoundError, NotADirectoryError:
            cause = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            raise FedtfError(
                f"{folder} is not a fedtf dataset: {cause}. `fedtf convert` makes one."
            ) from None
        except ValueError, RecursionError:
            raise damaged(path, "it is not valid JSON") from None
        if not isinstance(body, dict) or body.get("format") != "fedtf":
            raise FedtfError(f"{folder} is not a fedtf dataset: {MANIFEST} is another program's.")
        if body.get("format_version") != FORMAT_VERSION:
            raise FedtfError(
                f"{folder} has format version {body.get('format_version')!r}, and this fedtf "
                f"reads version {FORMAT_VERSION}. Upgrade fedtf."
            )
        if body.pop("checksum", None) != _seal(body):
            raise damaged(path, "its content does not match its checksum")
        try:
            return _parse(body)
        except (KeyError, TypeError, AttributeError) as error:
            raise damaged(path, f"it does not follow the format ({error})") from None


def is_ours(folder: Path) -> bool:
    """Whether the folder has a manifest of ours, sound or not."""
    path = folder / MANIFEST
    return path.is_file() and re.search(rb'"format": *"fedtf"', path.read_bytes()) is not None


def damaged(path: Path, cause: str) -> FedtfError:
    return FedtfError(f"{path} is damaged: {cause}. {REMEDY}")


def _seal(body: dict[str, Any]) -> str:
    return storage.checksum(json.dumps(body, default=vars, separators=(",", ":")).encode())


def _parse(body: dict[str, Any]) -> Manifest:
    fields = {name: body[name] for name in Manifest.__dataclass_fields__}
    fields["schema"] = Schema(**{key: _frozen(value) for key, value in body["schema"].items()})
    fields["splits"] = {
        name: Split(**{**split, "files": [FileEntry(**file) for file in split["files"]]})
        for name, split in body["splits"].items()
    }
    manifest = Manifest(**fields)
    if any("/" in name or "\\" in name for name in manifest.file_names()):
        raise TypeError("it names a file outside its folder")
    return manifest


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
