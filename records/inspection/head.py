"""The first records of a dataset or of any file: as JSON, as text, and as pictures."""

import base64
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fedtf.errors import FedtfError
from fedtf.records import example
from fedtf.records.dataset import StoredDataset
from fedtf.records.inspection.features import image_format
from fedtf.records.schema import Schema
from fedtf.records.stream import RecordFile
from fedtf.terminal import fitted

_SHOWN_VALUES = 8
_INK = " .:-=+*#%@"


def lossless(value: Any) -> Any:
    """The value in a form that strict JSON, and `jq`'s float64 numbers, can hold."""
    if isinstance(value, dict):
        return {key: lossless(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(lossless, value))
    if isinstance(value, bytes):
        text = _as_text(value)
        return {"base64": base64.b64encode(value).decode()} if text is None else text
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return str(value) if isinstance(value, int) and abs(value) > 2**53 else value


@dataclass(frozen=True)
class DatasetRow:
    schema: Schema
    values: np.ndarray
    about: dict[str, Any]

    @property
    def caption(self) -> str:
        return f"{self.about.get('class', self.about['label'])}\nclient {self.about['client']}"

    def as_json(self) -> dict[str, Any]:
        columns = {"columns": self._columns()} if self.schema.column_names else {}
        return {**self.about, self.schema.values_key: self.values.tolist(), **columns}

    def lines(self) -> Iterator[str]:
        about = self.about
        label, client = self._named("label", "class"), self._named("client", "client_name")
        yield f"{about['split']} row {about['row']}, client {client}, label {label}"
        if self.schema.column_names and self.schema.size <= 100:
            yield from _aligned({name: fitted(v, 60) for name, v in self._columns().items()})
            return
        shape = "×".join(map(str, self.schema.shape))
        start = _listed(list(self.values.ravel()[: _SHOWN_VALUES + 1]))
        extremes = f"from {self.values.min()!s} to {self.values.max()!s}"
        yield f"  {self.schema.values_key}: {shape} {self.schema.dtype}, {extremes}: {start}"
        if self.schema.is_image:
            step = -(-self.schema.shape[1] // 64)
            # A character is twice as tall as it is wide.
            for line in np.atleast_3d(self.values)[:: 2 * step, ::step].mean(2)[:32]:
                yield ("  " + "".join(_INK[int(v) * len(_INK) // 256] for v in line)).rstrip()

    def image(self) -> np.ndarray | None:
        if not self.schema.is_image:
            return None
        pixels = np.atleast_3d(self.values)
        return pixels if pixels.shape[2] in (3, 4) else pixels[..., 0]

    def _named(self, number_key: str, name_key: str) -> str:
        number = str(self.about[number_key])
        name = self.about.get(name_key, number)
        return number if name == number else f"{number} ({fitted(name, 40)})"

    def _columns(self) -> dict[str, Any]:
        categories = self.schema.categories or [()] * self.schema.size
        cells = zip(self.schema.column_names or (), self.values.tolist(), categories)
        return {name: names[int(value)] if names else value for name, value, names in cells}


@dataclass(frozen=True)
class Record:
    place: str
    payload: bytes

    @property
    def caption(self) -> str:
        features = self._parts()[0]
        labels = [v for name, v in features.items() if "label" in name or "class" in name]
        shown = _listed(features.get("label", labels[0])[:3]) + "\n" if labels else ""
        return shown + self.place.rpartition(", ")[2]

    def as_json(self) -> dict[str, Any]:
        features, lists = self._parts()
        if example.parse(self.payload) is None:
            return {"bytes": {"base64": base64.b64encode(self.payload).decode()}}
        return features if lists is None else {"context": features, "feature_lists": lists}

    def lines(self) -> Iterator[str]:
        yield fitted(self.place, 200)
        if example.parse(self.payload) is None:
            yield f"  not an Example: {_shown(self.payload)}"
        features, lists = self._parts()
        shown = {name: _listed(values) for name, values in features.items()}
        for name, steps in (lists or {}).items():
            shown[f"{name} ({len(steps):,} steps)"] = _listed(steps)
        yield from _aligned(shown)

    def image(self) -> np.ndarray | None:
        from PIL import Image

        features, lists = self._parts()
        steps = chain(features.values(), *(lists or {}).values())
        strings = (v for values in steps for v in values if isinstance(v, bytes))
        for content in filter(image_format, strings):
            try:
                with Image.open(io.BytesIO(content), formats=["PNG", "JPEG"]) as picture:
                    shown = _in_8_bits(picture)
                    shown.thumbnail((256, 256))
                    return np.asarray(shown.convert("RGB"))
            except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
                raise FedtfError(f"{self.place}: its image cannot be read ({error}).") from None
        return None

    def _parts(self) -> tuple[dict[str, list[Any]], dict[str, list[Any]] | None]:
        """The features, and a SequenceExample's lists."""
        record = example.parse(self.payload)
        if record is None:
            return {}, None
        features = {example.text(e.key): _values(e.value) for e in record.features.entry}
        lists = {
            example.text(e.key): list(map(_values, e.value.feature))
            for e in record.feature_lists.entry
        }
        return dict(sorted(features.items())), lists if record.HasField("feature_lists") else None


def dataset_rows(
    stored: StoredDataset, split_name: str | None, client: int | str | None
) -> Iterator[DatasetRow]:
    split = stored.split(split_name or next(iter(stored.splits)))
    manifest, schema = stored.manifest, stored.schema
    start, stop = 0, split.info.rows
    if client is not None:
        start, stop = split.client_starts[stored.client_index(client) :][:2]
    for file in split.files_between(start, stop):
        for values, label, owner, row in zip(*split.read_between(file, start, stop)):
            about = {"split": split.name, "row": int(row), "client": int(owner)}
            if manifest.client_names:
                about["client_name"] = manifest.client_names[owner - manifest.first_client]
            about["label"] = label.item()
            if schema.class_names:
                about["class"] = schema.class_names[label]
            yield DatasetRow(schema, values.reshape(schema.shape), about)


def file_records(files: list[RecordFile]) -> Iterator[Record]:
    for file in files:
        for number, payload in enumerate(file):
            yield Record(f"{file.path.name}, record {number:,}", payload)


def _in_8_bits(picture: Any) -> Any:
    """A scan's 16 bits are stretched over its own range, where Pillow would clip them to white."""
    from PIL import Image

    if not picture.mode.startswith("I"):
        return picture
    values = np.asarray(picture, np.float32)
    return Image.fromarray(((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8))


def _values(feature: Any) -> list[Any]:
    return list(example.content(feature)[1])


def _as_text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{_listed(value)}]"
    if not isinstance(value, bytes):
        return f"{value:.7g}" if isinstance(value, float) else str(value)
    text = _as_text(value)
    if text is not None:
        return f'"{fitted(text, 60)}"'
    start = image_format(value) or value[:16].hex(" ") + " …" * (len(value) > 16)
    return f"<{len(value):,} bytes: {start}>"


def _listed(values: list[Any]) -> str:
    return ", ".join(map(_shown, values[:_SHOWN_VALUES])) + ", …" * (len(values) > _SHOWN_VALUES)


def _aligned(shown: dict[str, str]) -> Iterator[str]:
    names = [fitted(name, 48) for name in shown]
    width = max(map(len, names), default=0)
    return (f"  {name:<{width}}  {text}".rstrip() for name, text in zip(names, shown.values()))
