import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from fedtf import FedtfError
from fedtf.records import writer
from fedtf.records.dataset import StoredDataset
from fedtf.records.layout import Layout
from fedtf.records.moments import Moments
from fedtf.records.schema import Rows, Schema
from support import images, write_dataset


@given(
    size=st.sampled_from([1, 13, 127, 128, 2100]),
    dtype=st.sampled_from(["uint8", "int16", "int64", "float32", "float64"]),
    label=st.integers(0, 2**21 - 1),
    client=st.integers(0, 2**21 - 1),
    row=st.integers(0, 2**35 - 1),
)
def test_protobuf_reads_what_the_layout_writes(size, dtype, label, client, row):
    layout = Layout(Schema(shape=(size,), dtype=dtype, class_names=("a",)))
    rows = Rows(np.arange(size).astype(dtype)[None], *np.array([[label], [client], [row]]))
    record = layout.encode(rows).tobytes()
    features = tf.train.Example.FromString(record[12:-4]).features.feature
    assert features["data"].bytes_list.value == [rows.values.tobytes()]
    found = [features[name].int64_list.value for name in ("label", "client", "row")]
    assert found == [[label], [client], [row]]
    for decoded, written in zip(layout.decode(record), rows):
        np.testing.assert_array_equal(decoded, written)


@given(st.sampled_from(["uint8", "int64", "float32"]), st.integers(1, 299), st.integers(1, 3))
def test_merged_moments_are_numpys(dtype, cut, channels):
    values = np.random.default_rng(cut).uniform(0, 255, (300, 4 * channels)).astype(dtype)
    moments = Moments.of(values[:cut], channels) + Moments.of(values[cut:], channels)
    by_channel = values.reshape(-1, channels).astype(np.float64)
    np.testing.assert_allclose(moments.mean, by_channel.mean(0))
    np.testing.assert_allclose(moments.std, by_channel.std(0))
    np.testing.assert_array_equal(moments.high, by_channel.max(0))


def test_a_constant_channel_has_no_deviation():
    assert Moments.of(np.full((7, 1), 0.1), 1).std == 0


@pytest.mark.parametrize("clients", [[400_000], [4000] * 100, [0, 5, 90_000], [3] * 5000])
def test_files_hold_every_row_within_the_size_limits(clients):
    schema = Schema(shape=(2000,), dtype="float64", class_names=("0", "1"))
    sizes = writer.file_sizes(np.array(clients), schema)
    assert sizes.sum() == sum(clients)
    assert sizes.min() > 0
    assert sizes.max() * Layout(schema).record_bytes <= 16 * 2**20
    if len(clients) <= 1000:
        assert set(np.cumsum(clients)) - {0} <= set(np.cumsum(sizes))
    else:
        assert len(sizes) < 1000


@pytest.mark.parametrize(
    ("change", "message"),
    [({"num_clients": 3}, "checksum"), ({"format_version": 2}, "format version 2")],
)
def test_a_changed_manifest_is_refused(tmp_path, change, message):
    manifest = write_dataset(tmp_path / "d", {"train": (*images(8), [4, 4])}) / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), **change}))
    with pytest.raises(FedtfError, match=message):
        StoredDataset(manifest.parent)


def test_a_folder_without_a_manifest_is_not_a_dataset(tmp_path):
    with pytest.raises(FedtfError, match="not a fedtf dataset: it has no manifest"):
        StoredDataset(tmp_path)
