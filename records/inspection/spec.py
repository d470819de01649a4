"""Writes the `tf.io` spec that parses the features of an inspection."""

from typing import Any

from fedtf.errors import FedtfError

_TF_TYPES = {"bytes": "tf.string", "float": "tf.float32", "int64": "tf.int64"}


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
    if len(kinds := report.get("compression", ())) > 1:
        notes.append(
            f"# The files' compression differs ({', '.join(kinds)}). Read each kind apart."
        )
    reading = "tf.data.TFRecordDataset(files" + "".join(f", {kind!r}" for kind in packing[:1]) + ")"
    lines = ["import tensorflow as tf", "", "spec = {", *plain, "}"]
    use = "parse_single_example(record, spec)"
    if lists:
        lines += ["sequence_spec = {", *lists, "}"]
        use = "parse_single_sequence_example(record, spec, sequence_spec)"
    return "\n".join([*lines, *notes, f"# {reading}.map(", f"#     lambda record: tf.io.{use})"])
