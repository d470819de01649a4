import io
import re

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets import features

from fedtf import FedtfError
from fedtf.records.dataset import StoredDataset
from support import images, python, stored

GREY, DIGITS = images(12, (28, 28, 1), classes=10)
COLOUR, _ = images(12, (8, 6, 3))
FLOATS = np.random.default_rng(0).normal(size=(12, 2, 3))


def prepared(folder, feature, values, labels=DIGITS, splits=("train", "test"), **options):
    """A dataset of three files a split, as `tfds build` leaves it."""

    class Tiny(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION = "mnist", tfds.core.Version("3.0.1")

        def _info(self):
            label = features.ClassLabel(names=[*"abcdefghij"])
            all_features = {"image": feature, "label": label, "site": features.Text()}
            return tfds.core.DatasetInfo(
                builder=self,
                features=features.FeaturesDict(all_features),
                supervised_keys=("image", "label"),
            )

        def _split_generators(self, _):
            return {split: self._generate_examples() for split in splits}

        def _generate_examples(self):
            rows = zip(values, labels, "éabcabcabcab")
            return enumerate({"image": x, "label": y, "site": site} for x, y, site in rows)

    builder = Tiny(data_dir=folder, **options)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=3))
    return builder


def saved(pixels, mode, form):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, form)
    return file.getvalue()


MIXED = [saved(x, *form) for x, form in zip(COLOUR, [("P", "PNG"), ("L", "PNG"), ("RGB", "JPEG")])]
CASES = {
    "png": (features.Image(shape=(8, 6, 3)), COLOUR),
    "other images": (features.Image(shape=(8, 6, 3)), MIXED * 4),
    "1 bit": (features.Image(shape=(8, 6, 1)), [saved(x, "1", "PNG") for x in COLOUR]),
    "16 bits": (features.Image(shape=(28, 28, 1), dtype=np.uint16), GREY * np.uint16(250)),
    "floats": (features.Tensor(shape=(2, 3), dtype=np.float64), FLOATS),
    "zlib": (features.Tensor(shape=(2, 3), dtype=np.float64, encoding="zlib"), FLOATS),
    "long": (features.Tensor(shape=(20_000,), dtype=np.float32), np.eye(12, 20_000, dtype="f")),
    "flags": (features.Tensor(shape=(2, 3), dtype=np.bool_), FLOATS > 0),
    "scalar": (features.Scalar(np.int16), np.int16(DIGITS * -3)),
    "sequence": (features.Sequence(np.int32, length=2), np.int32(FLOATS[..., 0] * 9)),
}


@pytest.mark.parametrize("case", CASES)
def test_rows_are_those_that_tfds_itself_gives_in_order(convert, tmp_path, small_blocks, case):
    builder = prepared(tmp_path / "tfds", *CASES[case])
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    (rows,) = tfds.as_numpy(builder.as_dataset("train", read_config=in_order).batch(99))
    found = stored(convert("tfds:mnist", source=builder.data_dir, partition="column:name=site"))
    np.testing.assert_array_equal(found.x, rows["image"].reshape(12, -1))
    assert found.y.tolist() == rows["label"].tolist()
    assert ["abcé"[client].encode() for client in found.clients] == rows["site"].tolist()


def test_a_class_names_the_client_and_the_source_may_be_any_of_three_folders(
    convert, tmp_path, monkeypatch
):
    prepared(tmp_path / "tfds", features.Image(shape=(28, 28, 1)), GREY, [-1, *DIGITS[1:]])
    monkeypatch.setenv("HOME", str(tmp_path))
    options = {"label": "site", "partition": "column:name=label", "missing": "drop"}
    for source in ("~/tfds", "~/tfds/mnist", "~/tfds/mnist/3.0.1"):
        manifest = StoredDataset(convert("tfds:mnist", source=source, **options)).manifest
        assert manifest.client_names == sorted({"abcdefghij"[digit] for digit in DIGITS[1:]})


def test_array_records_are_read_and_a_label_of_minus_one_is_missing(convert, tmp_path):
    labels = [-1, *DIGITS[1:]]
    builder = prepared(tmp_path / "tfds", *CASES["png"], labels, file_format="array_record")
    with pytest.raises(FedtfError, match="the label is missing"):
        convert("tfds:mnist", source=builder.data_dir)
    found = stored(convert("tfds:mnist", source=builder.data_dir, missing="drop"))
    assert sorted(zip(map(bytes, found.x), found.y)) == sorted(
        zip(map(bytes, COLOUR[1:]), labels[1:])
    )


@pytest.mark.parametrize(
    ("names", "splits", "left_out"),
    [
        ("valid train eval", {"train", "validation", "test"}, []),
        (
            "train dev validation test_a test_b",
            {"train", "validation"},
            ["dev", "test_a", "test_b"],
        ),
    ],
)
def test_splits_follow_their_names_and_the_rest_are_named(
    convert, tmp_path, names, splits, left_out
):
    builder = prepared(tmp_path / "tfds", *CASES["scalar"], splits=names.split())
    summary = convert("tfds:mnist", source=builder.data_dir)
    assert set(StoredDataset(summary).splits) == splits
    assert re.findall(r"Left out TFDS's split '(\w+)'", str(summary)) == left_out


@pytest.mark.parametrize(
    ("splits", "group", "cause"),
    [
        (["large"], None, "no split named train"),
        (["train"], "image", "one value"),
        (["train"], "town", "site"),
    ],
)
def test_a_dataset_that_lacks_what_is_needed_says_so(convert, tmp_path, splits, group, cause):
    builder = prepared(tmp_path / "tfds", *CASES["png"], splits=splits)
    with pytest.raises(FedtfError, match=cause):
        convert("tfds:mnist", source=builder.data_dir, group=group, test=0.3)


def test_a_named_dataset_is_found_in_tfdss_folder_and_damage_is_named(convert, tmp_path):
    builder = prepared(tmp_path / "tfds", features.Image(shape=(28, 28, 1)), GREY)
    for name in ("tfds:mnist", "mnist"):
        found = stored(convert(name, source=tmp_path / "tfds"))
        assert sorted(zip(map(bytes, found.x), found.y)) == sorted(zip(map(bytes, GREY), DIGITS))
        assert found.schema.class_names[1] == ("b" if ":" in name else "1")
    file = builder.info.splits["train"].filepaths[1]
    whole = file.read_bytes()
    first_record = 16 + int.from_bytes(whole[:8], "little")
    for content, cause in ((whole[:-9], "record 3 .* cut"), (whole[first_record:], "3 rows.* 4")):
        file.write_bytes(content)
        with pytest.raises(FedtfError, match=f"{file.name}.*{cause}"):
            convert("tfds:mnist", source=builder.data_dir)


@pytest.mark.parametrize(("case", "is_loaded"), [("png", False), ("other images", True)])
def test_tensorflow_loads_only_if_it_is_needed_and_quietly(tmp_path, case, is_loaded):
    source = prepared(tmp_path / "tfds", *CASES[case]).data_dir
    program = "import sys; from fedtf.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    finished = python(
        "-c", program, "convert", "tfds:x", "--source", source, "--out", tmp_path / "d"
    )
    assert ("tensorflow" in finished.stdout.split(), finished.stderr) == (is_loaded, "")
