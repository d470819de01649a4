"""Surveys the features of anyone's records."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.records import example
from fedtf.records.dataset import StoredDataset
from fedtf.records.framing import FOOTER_BYTES, HEADER_BYTES
from fedtf.records.schema import Rows
from fedtf.records.stream import RecordFile
from fedtf.terminal import progress

_MOST_FEATURES = 100_000
# With fewer records in a megabyte, copying them costs more than a call for each.
_MANY_RECORDS = 32
# Protobuf makes four passes, which are quicker over what fits the processor's cache.
_RECORDS_IN_CACHE = 1024
# A varint's last byte is the only one that is not among these.
_CONTINUING = bytes(range(128, 256))
# A serialised feature's first byte gives its type.
_TAG = itemgetter(slice(1))
_STRINGS, _FLOATS, _INTEGERS, _NO_STRINGS = b"\x0a", b"\x12", b"\x1a", b"\x0a\x00"


def image_format(content: bytes) -> str | None:
    if content.startswith(b"\x89PNG\r\n\x1a\n"):
        return "PNG"
    return "JPEG" if content.startswith(b"\xff\xd8\xff") else None


class _Range:
    def __init__(self) -> None:
        self.ends: list[int] = []

    def add(self, number: int) -> None:
        ends = self.ends
        if not ends or not ends[0] <= number <= ends[1]:
            self.ends = [min([number, *ends]), max([number, *ends])]


@dataclass
class _Feature:
    records: int = 0
    types: set[str | None] = field(default_factory=set)
    images: set[str | None] = field(default_factory=set)
    length: _Range = field(default_factory=_Range)
    size: _Range = field(default_factory=_Range)  # of each string of bytes
    steps: _Range = field(default_factory=_Range)

    def add(self, feature: Any) -> None:
        kind, values = example.content(feature)
        self.types.add(kind)
        self.length.add(len(values))
        if kind == "bytes":
            self._add_strings(values[:])

    def add_all(self, features: list[bytes]) -> None:
        """Serialised features. Of those that are alike in all that is reported, one is parsed."""
        self.records += len(features)
        for kind, alike in _by_type(features):
            if kind == _FLOATS:
                alike = list(dict(zip(map(len, alike), alike)).values())
            elif kind == _INTEGERS:
                alike = list({len(f.translate(None, _CONTINUING)): f for f in set(alike)}.values())
            elif kind == _STRINGS and _NO_STRINGS not in alike:
                strings = example.content(example.merged(alike))[1][:]
                if len(strings) == len(alike):
                    self._add_strings(strings)
                    alike = alike[:1]
            for feature in set(alike):
                self.add(example.merged([feature]))

    def _add_strings(self, strings: list[bytes]) -> None:
        for size in set(map(len, strings)):
            self.size.add(size)
        if None not in self.images:
            self.images.update(map(image_format, strings))

    def report(self, records: int) -> dict[str, Any]:
        found = {
            "type": "|".join(sorted(filter(None, self.types))) or "empty",
            "length": self.length.ends or [0, 0],
            "share": self.records / records,
            "bytes": self.size.ends,
            "image": None not in self.images and "|".join(sorted(filter(None, self.images))),
            "steps": self.steps.ends,
        }
        return {key: value for key, value in found.items() if value}


def _by_type(features: list[bytes]) -> list[tuple[bytes, list[bytes]]]:
    if _TAG(min(features)) == _TAG(max(features)):
        return [(_TAG(features[0]), features)]
    return [(kind, list(group)) for kind, group in groupby(sorted(features), _TAG)]


class Survey:
    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        self._features: dict[bytes, _Feature] = {}
        self._lists: dict[bytes, _Feature] = {}

    def add_all(self, payloads: list[bytes]) -> None:
        for start in range(0, len(payloads), _RECORDS_IN_CACHE):
            self._add_together(payloads[start : start + _RECORDS_IN_CACHE])

    def _add_together(self, payloads: list[bytes]) -> None:
        found = example.by_feature(payloads) if len(payloads) >= _MANY_RECORDS else None
        if found is None:
            for payload in payloads:
                self.add(payload)
            return
        self.kinds["Example"] += len(payloads)
        for key, features in found.items():
            _feature(self._features, key).add_all(features)

    def add(self, payload: bytes) -> None:
        record = example.parse(payload)
        if record is None:
            self.kinds["other"] += 1
            return
        self.kinds["SequenceExample" if record.HasField("feature_lists") else "Example"] += 1
        for feature, value in _entries(self._features, record.features.entry):
            feature.add(value)
        for feature, value in _entries(self._lists, record.feature_lists.entry):
            feature.steps.add(len(value.feature))
            for step in value.feature:
                feature.add(step)

    def features(self) -> dict[str, dict[str, Any]]:
        """By name. A SequenceExample's lists are those that have `steps`."""
        total = self.kinds.total()
        found = {example.text(key): f.report(total) for key, f in sorted(self._features.items())}
        for key, feature in sorted(self._lists.items()):
            name = example.text(key)
            found[name + " (list)" * (name in found)] = {**feature.report(total), "list": name}
        return found


def _entries(known: dict[bytes, _Feature], entries: Any) -> Iterator[tuple[_Feature, Any]]:
    """Of entries with the same key the last counts, as in any map."""
    for key, value in {entry.key: entry.value for entry in entries}.items():
        feature = _feature(known, key)
        feature.records += 1
        yield feature, value


def _feature(known: dict[bytes, _Feature], key: bytes) -> _Feature:
    if key not in known:
        if len(known) == _MOST_FEATURES:
            raise FedtfError(f"The records have over {_MOST_FEATURES:,} different features.")
        known[key] = _Feature()
    return known[key]


def of_files(files: list[RecordFile], sample: int | None = None) -> dict[str, Any]:
    """Counts every record, and surveys the first `sample` or all of them."""
    survey, records = Survey(), 0
    with progress("Inspect", sum(file.size or 0 for file in files), "B") as bar:
        for file in files:
            for payloads in file.batches(bar.update):
                survey.add_all(payloads if sample is None else payloads[: max(sample - records, 0)])
                records += len(payloads)
    return {
        "records": records,
        "bytes": sum(file.bytes_read for file in files),
        "files": len(files),
        "compression": sorted({file.compression or "none" for file in files}),
        "kinds": dict(survey.kinds),
        "features": survey.features(),
    }


def of_dataset(stored: StoredDataset) -> dict[str, dict[str, Any]]:
    """All of a dataset's records are alike, so a blank one tells all."""
    survey, schema = Survey(), stored.schema
    blank = Rows(np.zeros((1, schema.size), schema.dtype), *np.zeros((3, 1), np.int64))
    survey.add(stored.layout.encode(blank).tobytes()[HEADER_BYTES:-FOOTER_BYTES])
    features = survey.features()
    features[schema.values_key] |= {"shape": list(schema.shape), "dtype": schema.dtype}
    return features
