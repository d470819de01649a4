"""`tf.train.Example` and `SequenceExample` as protobuf classes, without importing TensorFlow."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    name: getattr(_Field, f"TYPE_{name.upper()}") for name in ("bytes", "float", "int64", "string")
}

# Each message's fields, numbered from 1; "*" marks a repeated one, and "{" a map's values. On the
# wire a map is a list of entries, and declaring it so keeps the features in the file's order.
_MESSAGES = {
    "BytesList": {"value": "*bytes"},
    "FloatList": {"value": "*float"},
    "Int64List": {"value": "*int64"},
    "Feature": {"bytes_list": "BytesList", "float_list": "FloatList", "int64_list": "Int64List"},
    "FeatureEntry": {"key": "bytes", "value": "Feature"},
    "Features": {"entry": "*FeatureEntry"},
    "FeatureList": {"feature": "*Feature"},
    "FeatureListEntry": {"key": "bytes", "value": "FeatureList"},
    "FeatureLists": {"entry": "*FeatureListEntry"},
    # An Example is a SequenceExample with no lists.
    "Record": {"features": "Features", "feature_lists": "FeatureLists"},
    "FeatureMap": {"feature": "{Feature"},
    "Example": {"features": "FeatureMap"},
    "Examples": {"example": "*Example"},
    # The same bytes with nothing repeated above the entries, so that protobuf merges them all.
    "Entries": {"key": "*bytes", "value": "*bytes"},
    "MergedMap": {"entries": "Entries"},
    "MergedExample": {"features": "MergedMap"},
    "MergedExamples": {"example": "MergedExample"},
}


def _declare(message: Any, fields: dict[str, str]) -> None:
    for number, (name, declared) in enumerate(fields.items(), 1):
        kind = declared.lstrip("*{")
        field = message.field.add(name=name, number=number)
        field.label = _Field.LABEL_OPTIONAL if kind == declared else _Field.LABEL_REPEATED
        field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
        if declared.startswith("{"):
            entry = message.nested_type.add(
                name=f"{name.title()}Entry", options={"map_entry": True}
            )
            _declare(entry, {"key": "string", "value": kind})
            field.type_name = entry.name
        elif kind not in _SCALARS:
            field.type_name = kind
        if message.name == "Feature":
            field.oneof_index = 0
    if message.name == "Feature":
        message.oneof_decl.add(name="kind")


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        _declare(file.message_type.add(name=name), fields)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _classes()


def parse(payload: bytes) -> Any | None:
    """The record's message, or None if it is neither kind of Example."""
    return _parsed("Record", payload)[0]


def _parsed(name: str, content: bytes) -> tuple[Any | None, bytes]:
    """The message and its standard serialisation, if it has no field that is not declared."""
    try:
        message = _CLASSES[name].FromString(content)
    except DecodeError:
        return None, b""
    # Protobuf accepts most other messages too, by setting their fields aside as unknown.
    size = message.ByteSize()
    message.DiscardUnknownFields()
    known = message.SerializeToString()
    return (message if len(known) == size else None), known


def by_feature(payloads: list[bytes]) -> dict[bytes, list[bytes]] | None:
    """For each name, the serialised `Feature` of every record that has it.

    None unless all are Examples. Protobuf parses them all in one call.
    """
    examples, content = _parsed(
        "Examples", _CLASSES["BytesList"](value=payloads).SerializeToString()
    )
    if examples is None:
        return None
    entries = _CLASSES["MergedExamples"].FromString(content)
    entries = entries.example.features.entries
    keys, values = entries.key[:], entries.value[:]
    each = len(keys) // max(len(payloads), 1)
    if keys == keys[:each] * len(payloads):  # Most files have the same names in every record.
        return {key: values[at::each] for at, key in enumerate(keys[:each])}
    found = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        found[key].append(value)
    return found


def merged(features: Iterable[bytes]) -> Any:
    """One `Feature` with the values of all these, which must be of one type."""
    return _CLASSES["Feature"].FromString(b"".join(features))


def text(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def content(feature: Any) -> tuple[str | None, Any]:
    """A feature's type ("bytes", "float", "int64", or None if it is unset) and its values."""
    kind = feature.WhichOneof("kind")
    return (kind.removesuffix("_list"), getattr(feature, kind).value) if kind else (None, ())
