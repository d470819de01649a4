import base64
import gzip
import io
import json
import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import jensenshannon

import fedtf
from fedtf import FedtfError
from fedtf.records import example, framing
from fedtf.records.inspection.features import Survey
from fedtf.records.inspection.head import Record
from fedtf.records.stream import RecordFile
from support import images, python, write_dataset

ESCAPE = "\x1b]0;x\x07$\\frac$"


def record(**features):
    made = tf.train.Example()
    for name, values in features.items():
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        getattr(made.features.feature[name], kind).value.extend(values)
    return made.SerializeToString()


def write(path, payloads, compression=None):
    with tf.io.TFRecordWriter(str(path), compression) as out:
        for payload in payloads:
            out.write(payload)
    return path


@pytest.fixture
def dataset(tmp_path):
    x, y = images(40)
    splits = {"train": (x, np.sort(y), [25, 15]), "test": (x[:6], y[:6], [6, 0])}
    return write_dataset(
        tmp_path / "d", splits, client_names=[ESCAPE, "b"], class_names=(ESCAPE, *"bcd")
    )


@given(
    st.lists(st.binary(max_size=40) | st.just(b"x" * 70_000), max_size=6),
    st.sampled_from([None, "GZIP", "ZLIB"]),
)
def test_whatever_tensorflow_writes_is_read(tmp_path_factory, payloads, compression):
    assert (
        list(RecordFile(write(tmp_path_factory.mktemp("f") / "f", payloads, compression)))
        == payloads
    )


@given(st.binary(max_size=30), st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=3))
def test_any_bytes_are_an_example_or_not_and_never_an_error(noise, numbers):
    if example.parse(noise) is not None:
        tf.train.SequenceExample.FromString(noise)
    (entry,) = example.parse(record(n=numbers)).features.entry
    assert example.content(entry.value) == ("int64", numbers)


@pytest.mark.parametrize("length", [0x9C78, 0x088B1F])
def test_a_plain_file_that_starts_like_a_packed_one_is_plain(tmp_path, length):
    assert list(RecordFile(write(tmp_path / "f", [bytes(length)]))) == [bytes(length)]


def test_every_flip_and_every_cut_is_caught(tmp_path):
    path = write(tmp_path / "f", [b"first", b"", b"the third"])
    whole, starts = path.read_bytes(), [0, 21, 37]
    for place in range(len(whole)):
        number = np.searchsorted(starts, place, "right") - 1
        where = f"record {number} at byte {starts[number]}: "
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        with pytest.raises(FedtfError, match=where + ".*changed"):
            list(RecordFile(path))
        path.write_bytes(whole[:place])
        if place in starts:
            assert len(list(RecordFile(path))) == number
        else:
            with pytest.raises(FedtfError, match=where + ".*cut"):
                list(RecordFile(path))


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_damage_to_a_packed_file_never_yields_other_records(tmp_path, pack):
    path = write(tmp_path / "f", [b"first", b"second"])
    whole = pack(path.read_bytes())
    for place in range(1, len(whole)):
        path.write_bytes(whole[:place])
        with pytest.raises(FedtfError, match="cut"):
            list(RecordFile(path))
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        if not (
            pack is gzip.compress and 4 <= place < 10
        ):  # Nothing checks gzip's time and system.
            with pytest.raises(FedtfError):
                list(RecordFile(path))


def test_a_length_of_gigabytes_is_refused(tmp_path, cli):
    (tmp_path / "a").write_bytes(framing.header(2**40))
    (tmp_path / "b").write_bytes(gzip.compress(framing.header(2**40) + bytes(99)))
    (tmp_path / "c").write_bytes(struct.pack("<Q", 2**64 - 1) * 9)
    result = cli("verify", tmp_path)
    assert result.status == 1
    assert [
        word in line
        for word, line in zip(("cut", "limit", "not a TFRecord"), result.out.splitlines())
    ] == [True] * 3


def test_a_quoted_glob_names_datasets_as_the_shell_would(dataset, cli):
    pattern = dataset.parent / "*"
    assert cli("inspect", pattern).out == cli("inspect", dataset).out
    shutil.copytree(dataset, dataset.with_name("e"))
    assert cli("verify", pattern).out == "OK: 92 records in 6 files\n"
    assert "Give it by itself" in cli("inspect", pattern).err


def test_verify_lists_all_that_is_wrong_with_a_dataset(dataset, cli):
    assert cli("verify", dataset).out == "OK: 46 records in 3 files\n"
    test, first, second = sorted(dataset.glob("*tfrecord*"))
    size = test.stat().st_size // 6
    first.write_bytes(first.read_bytes()[: 2 * size])
    second.write_bytes(second.read_bytes()[:-9] + b"x" * 9)
    test.rename(dataset / "stray")
    result = cli("verify", dataset)
    assert result.status == 1
    assert f"{first}, record 2 at byte {2 * size:,}: cut" in result.out
    assert f"{second}, record 14 at byte {14 * size:,}: changed" in result.out
    assert f"{test} is missing" in result.out
    assert "stray is stray" in result.out


def test_verify_notices_a_change_to_any_file_of_a_dataset(dataset, cli):
    for file in dataset.iterdir():
        whole = file.read_bytes()
        for place in range(0, len(whole), 97):
            file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            assert cli("verify", dataset).status == 1, (file, place)
        file.unlink()
        assert cli("verify", dataset).status == 1
        file.write_bytes(whole)


def test_inspect_reports_a_datasets_counts_and_skew(dataset, cli):
    report = json.loads(cli("inspect", dataset, "--json").out)
    train = report["splits"]["train"]
    assert (report["records"], set(report["features"])) == (46, {"data", "label", "client", "row"})
    assert (train["rows"], train["client_sizes"]) == (40, [25, 15])
    assert train["label_counts"] == [[10, 10, 5, 0], [0, 0, 5, 10]]
    mixes = np.array(train["label_counts"]) / [[25], [15]]
    assert train["skew"] == pytest.approx(
        {
            "jensen_shannon": np.mean([jensenshannon(mix, [0.25] * 4, 2) for mix in mixes]),
            "hellinger": np.mean(np.linalg.norm(np.sqrt(mixes) - 0.5, axis=1)) / 2**0.5,
            "size_variation": 0.25,
        }
    )


def test_inspect_stays_one_screen_at_100000_clients(tmp_path, cli):
    path = write_dataset(
        tmp_path / "d", {"train": (*images(100_000, (1,), classes=100), [1] * 100_000)}
    )
    lines = cli("inspect", path).out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80


def test_inspect_surveys_features_and_counts_other_records(tmp_path, cli):
    path = write(
        tmp_path / "f", [record(a=[1], b=[b"xy"]), record(a=[1, 2, 3]), record(a=[4]), b"\xff"]
    )
    report = json.loads(cli("inspect", path, "--json").out)
    assert report["kinds"] == {"Example": 3, "other": 1}
    assert report["features"] == {
        "a": {"type": "int64", "length": [1, 3], "share": 0.75},
        "b": {"type": "bytes", "length": [1, 1], "share": 0.25, "bytes": [2, 2]},
    }
    assert json.loads(cli("inspect", path, "--json", "--sample", 1).out)["records"] == 4
    assert cli("inspect", write(tmp_path / "empty", [])).out.startswith("0 records")


FEATURES = st.one_of(
    st.just(tf.train.Feature()),
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=20).map(
        lambda values: tf.train.Feature(int64_list={"value": values})
    ),
    st.integers(0, 40).map(lambda count: tf.train.Feature(float_list={"value": [0.5] * count})),
    st.lists(st.binary(max_size=3) | st.just(b"\xff\xd8\xff" * 50), max_size=2).map(
        lambda values: tf.train.Feature(bytes_list={"value": values})
    ),
)
EXAMPLES = st.dictionaries(st.sampled_from(["", "a", "é"]), FEATURES).map(
    lambda features: tf.train.Example(features={"feature": features}).SerializeToString()
)


@given(
    # Two Examples end to end are one, whose keys may repeat.
    st.lists(st.lists(EXAMPLES, min_size=1, max_size=2).map(b"".join), min_size=1, max_size=6),
    st.lists(st.binary(max_size=6) | st.just(b"\x12\x00"), max_size=1),
)
def test_many_records_are_surveyed_as_they_would_be_singly(examples, others):
    payloads, together, singly = examples * 32 + others, Survey(), Survey()
    together.add_all(payloads)
    for payload in payloads:
        singly.add(payload)
    assert example.by_feature(examples) is not None
    assert (together.kinds, together.features()) == (singly.kinds, singly.features())


def test_head_as_json_loses_nothing(tmp_path, cli):
    path = write(
        tmp_path / "f",
        [record(n=[2**63 - 1, 5], f=[float("nan"), 0.1], b=[b"\xff", "é".encode()]), b"\xff"],
    )
    first, second = (
        json.loads(line, parse_constant=pytest.fail)
        for line in cli("head", path, "--json").out.splitlines()
    )
    assert first == {
        "n": [str(2**63 - 1), 5],
        "f": ["NaN", float(np.float32(0.1))],
        "b": [{"base64": "/w=="}, "é"],
    }
    assert base64.b64decode(second["bytes"]["base64"]) == b"\xff"


def test_head_decodes_a_datasets_rows(dataset, cli):
    row = json.loads(cli("head", dataset, "--client", 1, "-n", 1, "--json").out)
    assert row.pop("data") == images(40)[0][25].tolist()
    assert row == {
        "split": "train",
        "row": 25,
        "client": 1,
        "client_name": "b",
        "label": 2,
        "class": "c",
    }
    assert cli("head", dataset, "--split", "test", "--client", 1).out == ""


def test_text_from_files_stays_text(dataset, tmp_path, cli):
    path = write(
        tmp_path / f"{ESCAPE}.tfrecord", [record(**{ESCAPE: [ESCAPE.encode()], "'''\n": [1]})]
    )
    for words in (
        ["inspect", dataset],
        ["head", dataset],
        ["inspect", path],
        ["head", path],
        ["inspect", path, "--spec"],
    ):
        result = cli(*words)
        assert "x1b" in result.out
        assert "\x1b" not in result.out
    assert "\x1b" not in cli("head", tmp_path / ESCAPE).err


@pytest.mark.parametrize("kind", ["bars", "heatmap", "sizes"])
def test_plots_are_drawn(dataset, tmp_path, cli, kind):
    for name in ("p.png", "p.svg"):
        assert cli("plot", dataset, "--kind", kind, "--out", tmp_path / name).status == 0
    assert Image.open(tmp_path / "p.png").size == (990, 495)
    axes = fedtf.plot(dataset, kind=kind).axes[0]
    assert axes.patches[-1].get_data().values[::2].tolist() == [25, 15]


def test_a_contact_sheet_shows_the_images(dataset, tmp_path, cli):
    assert cli("head", dataset, "-n", 7, "--images", tmp_path / "s.png").out.endswith("7 images\n")
    colours = {colour[:3] for _, colour in Image.open(tmp_path / "s.png").getcolors(10**6)}
    assert tuple(images(40)[0][6, 3, 3]) in colours


def test_a_sequence_s_frame_of_16_bits_is_shown_with_its_own_label():
    Image.fromarray(np.uint16([[300, 2190, 4080]])).save(png := io.BytesIO(), "PNG")
    record = tf.train.SequenceExample()
    record.feature_lists.feature_list["frames"].feature.add().bytes_list.value.append(
        png.getvalue()
    )
    for name, label in (("coarse_label", 12), ("label", 66)):
        record.context.feature[name].int64_list.value.append(label)
    shown = Record("f, record 0", record.SerializeToString())
    assert (shown.image()[0, :, 0].tolist(), shown.caption) == ([0, 127, 255], "66\nrecord 0")


@pytest.mark.parametrize(
    ("name", "records", "shows"),
    [
        ("tfx_taxi.tfrecord.gz", 424, "fare"),
        ("tfx_sequence.tfrecord.gz", 4500, "steps"),
        ("tfx_cifar10_png.tfrecord", 128, "PNG"),
        ("datumaro_detection.tfrecord", 1, "JPEG"),
        ("nucleus_variants.tfrecord", 5, "Example"),
    ],
)
def test_other_projects_files(real, cli, tmp_path, name, records, shows):
    path = shutil.copy(real / "tfrecords" / name, tmp_path / "no-suffix")
    assert shows in cli("inspect", path).out
    assert shows in cli("head", path).out
    assert cli("verify", path).out.startswith(f"OK: {records:,} record")
    spec = cli("inspect", path, "--spec")
    if name.startswith("nucleus"):
        assert spec.status == 1
        return
    *code, reading, parsing = spec.out.splitlines()
    scope = {"files": [str(path)]}
    exec("\n".join([*code, f"parsed = {reading[2:]}{parsing[2:]}"]), scope)
    assert scope["parsed"].reduce(0, lambda count, _: count + 1) == records


def test_it_is_a_good_shell_tool(dataset, tmp_path):
    program = "import sys; from fedtf.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    for command in ("inspect", "head", "verify"):
        assert not {"tensorflow", "apache_beam", "keras"} & set(
            python("-c", program, command, dataset).stdout.split()
        )
    for command in ("", "convert", "embed", "demo", "plot"):
        helped = python("-X", "importtime", "-m", "fedtf", *command.split(), "--help")
        assert f"  fedtf {command}" in helped.stdout or not command
        assert "numpy" not in helped.stderr
    assert python("-m", "fedtf", "--version").stdout.startswith("fedtf 0.")
    assert python("-m", "fedtf", "inspect").returncode == 2
    path = write(tmp_path / "long", [record(n=[1])] * 50_000)
    piped = subprocess.run(
        f"'{sys.executable}' -m fedtf head '{path}' -n 50000 | head -1",
        shell=True,
        capture_output=True,
    )
    assert (piped.stdout.count(b"\n"), piped.stderr) == (1, b"")


def test_a_mistyped_command_gets_a_suggestion_and_help_has_no_colour(cli, monkeypatch):
    monkeypatch.setenv("PYTHON_COLORS", "1")
    assert "maybe you meant 'inspect'" in cli("inpsect").err
    assert "\x1b" not in cli("--help").out + cli("plot", "--help").out
