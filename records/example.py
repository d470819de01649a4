"""`tf.train.Example` and `SequenceExample` as protobuf classes, without importing TensorFlow."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"bytes": _Field.TYPE_BYTES, "float": _Field.TYPE_FLOAT, "int64": _Field.TYPE_INT64}

# Each message's fields, numbered from 1; "*" marks a repeated one. On the wire a map is a list of
# entries, and declaring it so keeps the features in the file's order.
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
}


def _record_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, declared) in enumerate(fields.items(), 1):
            kind = declared.removeprefix("*")
            field = message.field.add(name=field_name, number=number)
            field.label = _Field.LABEL_OPTIONAL if kind == declared else _Field.LABEL_REPEATED
            field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
            if kind not in _SCALARS:
                field.type_name = kind
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))


_Record = _record_class()


def parse(payload: bytes) -> Any | None:
    """The record's message, or None if it is neither kind of Example."""
    try:
        record = _Record.FromString(payload)
    except DecodeError:
        return None
    # Protobuf accepts most other messages too, by setting their fields aside as unknown.
    size = record.ByteSize()
    record.DiscardUnknownFields()
    return record if record.ByteSize() == size else None


def text(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def content(feature: Any) -> tuple[str | None, Any]:
    """A feature's type ("bytes", "float", "int64", or None if it is unset) and its values."""
    kind = feature.WhichOneof("kind")
    return (kind.removesuffix("_list"), getattr(feature, kind).value) if kind else (None, ())
