"""Every partitioner, by name, and the `name:option=value` text that chooses one."""

import re
from dataclasses import MISSING, fields
from typing import Any

import numpy as np

from fedtf.errors import FedtfError, unknown
from fedtf.pipelines.options import recorded
from fedtf.pipelines.partitioners import drawn, owners
from fedtf.pipelines.partitioners.base import Partitioner
from fedtf.pipelines.partitioners.owners import Owners

PARTITIONERS: dict[str, Any] = {
    "iid": drawn.Iid,
    "stratified": drawn.Stratified,
    "shards": drawn.Shards,
    "dirichlet": drawn.Dirichlet,
    "classes": drawn.Classes,
    "quantity": drawn.Quantity,
    "sizes": drawn.Sizes,
    "feature": drawn.Feature,
    "column": owners.ByColumn,
    "per_file": owners.PerFile,
    "file": owners.ByFile,
}

_READERS: dict[Any, Any] = {
    int: int,
    float: float,
    bool: lambda text: bool(("false", "true").index(text.lower())),
}


def parse(spec: object) -> Partitioner | Owners:
    """The partitioner for a text such as `dirichlet:alpha=0.5`, or for a user's function."""
    if isinstance(spec, Partitioner | Owners):
        return spec
    if callable(function := getattr(spec, "assign", spec)):
        return drawn.Function(function)
    if not isinstance(spec, str):
        raise FedtfError('partition takes a text or a function. For owners, use "file:path=FILE".')
    name, _, text = spec.partition(":")
    name = name.strip().lower()
    if name not in PARTITIONERS:
        raise unknown("partitioner", name, PARTITIONERS)
    if name == "sizes":
        return drawn.Sizes(tuple(_read("Each size", float, size) for size in text.split(",")))
    declared = {field.name: field for field in fields(PARTITIONERS[name])}
    options = {}
    # A value may itself hold commas, as a column's name can.
    for item in filter(None, re.split(r",(?=\s*\w+\s*=)", text.strip())):
        key, _, value = map(str.strip, item.partition("="))
        if key not in declared:
            raise unknown(f"option of {name}:", key, declared)
        if key in options:
            raise FedtfError(f"{name} was given {key} twice.")
        options[key] = _read(key, declared[key].type, value)
    for key, field in declared.items():
        if field.default is MISSING and key not in options:
            raise FedtfError(f"{name} needs {key}, as in {name}:{key}=...")
    return PARTITIONERS[name](**options)


def describe(partitioner: Partitioner | Owners) -> str:
    """The text for the recipe, with the first option and any other that is not its default."""
    if isinstance(partitioner, drawn.Sizes):
        return "sizes:" + ",".join(f"{size:.15g}" for size in partitioner.proportions)
    for name, kind in PARTITIONERS.items():
        if type(partitioner) is kind:
            options = [
                f"{key}={str(value).lower() if isinstance(value, bool) else recorded(value)}"
                for place, (key, value) in enumerate(vars(partitioner).items())
                if place == 0 or np.any(value != getattr(kind, key))
            ]
            return f"{name}:{','.join(options)}".rstrip(":")
    own = getattr(partitioner, "function", partitioner)
    return f"function {getattr(own, '__qualname__', type(own).__name__)}"


def _read(key: str, kind: Any, text: str) -> Any:
    try:
        return _READERS.get(kind, str)(text)
    except ValueError:
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}[kind]
        raise FedtfError(f"{key} must be {wanted}, not {text!r}.") from None
