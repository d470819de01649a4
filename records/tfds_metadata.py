"""The files that let `tfds.builder_from_directory` read a dataset, written without importing it."""

import json
from typing import Any

from fedtf.records.layout import EXACT_LABEL, layout_of
from fedtf.records.manifest import Split
from fedtf.records.schema import Schema

_FEATURES = "tensorflow_datasets.core.features"


def files(name: str, schema: Schema, splits: dict[str, Split]) -> dict[str, bytes]:
    layout = layout_of(schema)
    class_label = {
        "pythonClassName": f"{_FEATURES}.class_label_feature.ClassLabel",
        "classLabel": {"numClasses": str(schema.num_classes)},
    }
    features = {
        schema.values_key: _tensor(schema.dtype, schema.shape, "bytes"),
        "label": _tensor("float32") if layout.float_label else class_label,
        **({EXACT_LABEL: _tensor("float64", (), "bytes")} if schema.is_regression else {}),
        "client": _tensor("int64"),
        "row": _tensor("int64"),
    }
    supervised = [{"featureKey": key} for key in (schema.values_key, "label")]
    documents = {
        "features.json": {
            "pythonClassName": f"{_FEATURES}.features_dict.FeaturesDict",
            "featuresDict": {"features": features},
        },
        "dataset_info.json": {
            "name": name,
            "version": "1.0.0",
            "fileFormat": "tfrecord",
            "supervisedKeys": {"tuple": {"items": supervised}},
            "splits": [
                {
                    "name": split,
                    "numBytes": str(info.rows * layout.record_bytes),
                    "shardLengths": [str(file.rows) for file in info.files],
                    "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
                }
                for split, info in splits.items()
            ],
        },
    }
    return {file: json.dumps(body, indent=1).encode() + b"\n" for file, body in documents.items()}


def _tensor(dtype: str, shape: tuple[int, ...] = (), encoding: str = "none") -> dict[str, Any]:
    return {
        "pythonClassName": f"{_FEATURES}.tensor_feature.Tensor",
        "tensor": {
            "shape": {"dimensions": list(map(str, shape))},
            "dtype": dtype,
            "encoding": encoding,
        },
    }
