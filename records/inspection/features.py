"""Surveys the features of anyone's records, and writes the `tf.io` spec that parses them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.records import example, storage
from fedtf.records.dataset import StoredDataset
from fedtf.records.framing import FOOTER_BYTES, HEADER_BYTES
from fedtf.records.schema import Rows
from fedtf.records.stream import RecordFile
from fedtf.terminal import progress

_MOST_FEATURES = 100_000
_TF_TYPES = {"bytes": "tf.string", "float": "tf.float32", "int64": "tf.int64"}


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
        for value in values if kind == "bytes" else ():
            self.size.add(len(value))
            self.images.add(image_format(value))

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


class Survey:
    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        self._features: dict[bytes, _Feature] = {}
        self._lists: dict[bytes, _Feature] = {}

    def add(self, payload: bytes) -> None:
        record = example.parse(payload)
        if record is None:
            self.kinds["other"] += 1
            return
        self.kinds["SequenceExample" if record.HasField("feature_lists") else "Example"] += 1
        for feature, value in self._entries(self._features, record.features.entry):
            feature.add(value)
        for feature, value in self._entries(self._lists, record.feature_lists.entry):
            feature.steps.add(len(value.feature))
            for step in value.feature:
                feature.add(step)

    def _entries(
        self, known: dict[bytes, _Feature], entries: Any
    ) -> Iterator[tuple[_Feature, Any]]:
        for key, value in {entry.key: entry.value for entry in entries}.items():
            if key not in known:
                if len(known) == _MOST_FEATURES:
                    raise FedtfError(
                        f"The records have over {_MOST_FEATURES:,} different features."
                    )
                known[key] = _Feature()
            known[key].records += 1
            yield known[key], value

    def features(self) -> dict[str, dict[str, Any]]:
        """By name. A SequenceExample's lists are those that have `steps`."""
        total = self.kinds.total()
        found = {example.text(key): f.report(total) for key, f in sorted(self._features.items())}
        for key, feature in sorted(self._lists.items()):
            name = example.text(key)
            found[name + " (list)" * (name in found)] = {**feature.report(total), "list": name}
        return found


def of_files(files: list[RecordFile], sample: int | None = None) -> dict[str, Any]:
    """Counts every record, and surveys the first `sample` or all of them."""
    survey, records = Survey(), 0
    size = sum(storage.size_of(file.path) for file in files)
    with progress("Inspect", size, "B") as bar:
        for file in files:
            for payloads in file.batches(bar.update):
                for payload in payloads if sample is None else payloads[: max(sample - records, 0)]:
                    survey.add(payload)
                records += len(payloads)
    return {
        "records": records,
        "bytes": size,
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


def spec(report: dict[str, Any]) -> str:
    """Python source for the spec of an inspection's features, with a comment on how to use it."""
    if report.get("kinds", {}).get("other"):
        raise FedtfError("Some records are neither Example nor SequenceExample, so no spec fits.")
    plain: list[str] = []
    lists: list[str] = []
    notes = []
    for name, feature in report["features"].items():
        if feature["type"] not in _TF_TYPES:
            notes.append(f"# Left out {name!a}, whose type is {feature['type']}.")
            continue
        (low, high), dtype = feature["length"], _TF_TYPES[feature["type"]]
        parser = f"tf.io.VarLenFeature({dtype})"
        if low == high > 0:
            shape = [] if low == 1 else [low]
            if "list" in feature:
                optional = ", allow_missing=True" * (feature["share"] < 1)
                parser = f"tf.io.FixedLenSequenceFeature({shape}, {dtype}{optional})"
            elif feature["share"] == 1:
                parser = f"tf.io.FixedLenFeature({shape}, {dtype})"
        line = f"    {feature.get('list', name)!a}: {parser},"
        if "shape" in feature:
            line += f"  # tf.io.decode_raw(..., tf.{feature['dtype']}), shape {feature['shape']}"
        (lists if "list" in feature else plain).append(line)
    packing = [kind.upper() for kind in report.get("compression", ()) if kind != "none"]
    reading = "tf.data.TFRecordDataset(files" + "".join(f", {kind!r}" for kind in packing[:1]) + ")"
    lines = ["import tensorflow as tf", "", "spec = {", *plain, "}"]
    use = "parse_single_example(record, spec)"
    if lists:
        lines += ["sequence_spec = {", *lists, "}"]
        use = "parse_single_sequence_example(record, spec, sequence_spec)"
    return "\n".join([*lines, *notes, f"# {reading}.map(", f"#     lambda record: tf.io.{use})"])
