import functools
import gzip
import hashlib
import http.server
import json
import os
import pickle
import socket
import struct
import threading

import numpy as np
import pytest
import scipy.io
import tensorflow as tf

import fedtf
from fedtf import FedtfError
from fedtf.pipelines.sources import download
from fedtf.records.dataset import StoredDataset
from support import images, stored, tar_of

GREY, DIGITS = images(12, (28, 28), classes=10)
COLOUR, _ = images(12, (32, 32, 3))
PLANES = COLOUR.transpose(0, 3, 1, 2).reshape(12, -1)
ADULT = (
    "39, State-gov, 77516, Bachelors, 13, Never-married, Adm-clerical, Not-in-family, White, Male, "
    "2174, 0, 40, United-States, <=50K\n"
    "54, ?, 180211, Some-college, 10, Married-civ-spouse, ?, Husband, Black, Male, "
    "0, 0, 60, South, >50K\n"
    "31, Private, 45781, Masters, 14, Widowed, Sales, Wife, Other, Female, "
    "14084, 0, 50, Cuba, >50K\n"
)
HEADER = (
    "age,workclass,fnlwgt,education,educational-num,marital.status,occupation,relationship,race,"
    "gender,capital_gain,capital_loss,hours per week,Native-Country,class\n"
)


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + np.uint8(array).tobytes()
    )


def idx_files(pixels=GREY):
    return {
        f"{prefix}-{kind}-ubyte.gz": gzip.compress(idx(array))
        for prefix in ("train", "t10k")
        for kind, array in (("images-idx3", pixels), ("labels-idx1", DIGITS))
    }


def assert_holds(out, x, y):
    for split in ("train", "test"):
        np.testing.assert_array_equal(stored(out, split).x, x.reshape(len(x), -1))
        np.testing.assert_array_equal(stored(out, split).y, y)


def test_folders_that_torchvision_and_keras_filled(convert, file):
    for name, content in idx_files().items():
        root = file(f"MNIST/raw/{name[:-3]}", gzip.decompress(content)).parents[2]
    for name, content in idx_files(255 - GREY).items():
        file(f"FashionMNIST/raw/{name}", content)
    assert_holds(convert("mnist", source=root), GREY, DIGITS)
    assert_holds(convert("fashion_mnist", source=root), 255 - GREY, DIGITS)
    keras_file = file("datasets/mnist.npz", b"")
    np.savez(keras_file, x_train=GREY, y_train=DIGITS, x_test=GREY, y_test=DIGITS)
    assert_holds(convert("mnist", source=keras_file.parent), GREY, DIGITS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-images-idx3", idx(GREY)[:-1], "images-idx3-ubyte.gz ends at row 11"),
        ("train-images-idx3", b"\0\0\x08\x03\xff" + idx(GREY)[5:], "header claims 4,278,190,092"),
        ("train-images-idx3", gzip.compress(idx(GREY))[:-99], "images-idx3-ubyte.gz is cut"),
        ("train-images-idx3", idx(DIGITS), "not an idx file of images"),
        ("train-labels-idx1", idx(DIGITS[:9]), "has 12 rows, and .* 9"),
        ("t10k-labels-idx1", idx(np.arange(12)), "row 10: the label 10"),
        ("t10k-labels-idx1", b"<html><body>403", "web page"),
    ],
    ids=range(7),
)
def test_a_bad_idx_file_is_named(convert, file, name, content, message):
    for each in idx_files().items():
        file(*each)
    with pytest.raises(FedtfError, match=message):
        convert("mnist", source=file(f"{name}-ubyte.gz", content).parent)


@pytest.mark.parametrize("protocol", [None, 2, 5])
def test_cifar_in_its_archives(convert, file, protocol):
    def batch(rows, **labels):
        if protocol is None:
            return np.column_stack([*labels.values(), PLANES[rows]]).astype(np.uint8).tobytes()
        lists = {key.encode(): values.tolist() for key, values in labels.items()}
        return pickle.dumps({b"data": PLANES[rows], **lists}, protocol)

    end, every = ".bin" * (protocol is None), np.arange(12)
    parts = {f"data_batch_{n + 1}": rows for n, rows in enumerate(np.array_split(every, 5))}
    members = {
        f"c/{name}{end}": batch(r, labels=DIGITS[r])
        for name, r in (parts | {"test_batch": every}).items()
    }
    archive = file("ten/cifar-10.tar.gz", tar_of(dict(reversed(members.items()))))
    assert_holds(convert("cifar10", source=archive.parent), COLOUR, DIGITS)
    with pytest.raises(FedtfError, match="cut or damaged"):
        convert("cifar10", source=file("cut.tar.gz", archive.read_bytes()[:-999]))
    del members[f"c/data_batch_3{end}"]
    with pytest.raises(FedtfError, match="data_batch_3 is missing"):
        convert("cifar10", source=file("gap.tar.gz", tar_of(members)))
    both = batch(every, coarse_labels=DIGITS, fine_labels=DIGITS * 7)
    archive = file("cifar-100.tar.gz", tar_of({f"c/train{end}": both, f"c/test{end}": both}))
    assert_holds(convert("cifar100", source=archive), COLOUR, DIGITS * 7)
    assert_holds(convert("cifar100", source=archive, label="coarse"), COLOUR, DIGITS)


def test_an_earlier_output_inside_the_source_folder_is_passed_over(file):
    for each in idx_files().items():
        folder = file(*each).parent
    for _ in range(2):
        out = fedtf.convert("mnist", folder / "out/mnist", source=folder, overwrite=True)
    assert_holds(out, GREY, DIGITS)


def test_a_pickle_is_never_run(convert, file, tmp_path):
    source = file("data_batch_1", f"cos\nmkdir\n(S'{tmp_path}/ran'\ntR.")
    with pytest.raises(FedtfError, match="we run no code"):
        convert("cifar10", source=source)
    assert not (tmp_path / "ran").exists()


def test_svhn_reads_10_as_0(convert, file):
    for split in ("train", "test"):
        path = file(f"{split}_32x32.mat", b"")
        scipy.io.savemat(
            path, {"X": np.moveaxis(COLOUR, 0, -1), "y": np.where(DIGITS, DIGITS, 10)[:, None]}
        )
    assert_holds(convert("svhn", source=path.parent, test_source=path), COLOUR, DIGITS)
    with pytest.raises(FedtfError, match="same file"):
        convert("svhn", source=path.parent, test_source=path.with_name("train_32x32.mat"))


@pytest.mark.parametrize(
    "text",
    [
        ADULT,
        "|1x3 Cross validator\n" + ADULT.replace("K\n", "K.\n") + "\n",
        HEADER + ADULT.replace(", ", ",").replace("?", ""),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate((HEADER + ADULT).splitlines())),
        "".join(f"{n}, {line}\n" for n, line in enumerate(ADULT.splitlines())),
        "".join('"' + line.replace(", ", '";"') + '"\r\n' for line in ADULT.upper().splitlines()),
    ],
    ids=["published", "test file", "header", "index", "bare index", "quoted capitals"],
)
def test_adult_as_it_travels(convert, file, text):
    found = stored(convert("adult", source=file("copy.csv", text)))
    assert found.x.tolist() == [
        [39, 5, 77516, 0, 13, 2, 8, 3, 0, 1, 2174, 0, 40, 0],
        [31, 0, 45781, 10, 14, 4, 3, 0, 3, 0, 14084, 0, 50, 12],
    ]
    assert (found.x.dtype, found.y.tolist(), found.rows.tolist()) == (np.int64, [0, 1], [0, 2])


@pytest.mark.parametrize(
    ("name", "key", "x", "y"),
    [
        ("mnist", "data", GREY, DIGITS),
        ("adult", "data", np.arange(28).reshape(2, 14) % 2, np.array([1, 0])),
        ("epsilon", "feature", np.linspace(0, 1, 4000).reshape(2, -1), np.array([1.0, 0.0])),
    ],
    ids=["mnist", "adult", "epsilon"],
)
def test_lupa_records_go_in_and_lupa_parsers_read_what_comes_out(convert, file, name, key, x, y):
    for split in ("train", "validation", "test"):
        path = file(f"{split}.tfrecords", b"")
        with tf.io.TFRecordWriter(str(path)) as out:
            for values, label in zip(x, y):
                record = tf.train.Example()
                record.features.feature[key].bytes_list.value.append(values.tobytes())
                feature = record.features.feature["label"]
                (feature.float_list if name == "epsilon" else feature.int64_list).value.append(
                    label
                )
                out.write(record.SerializeToString())
    out = convert(name, source=path.parent)
    assert_holds(out, x, y)
    label_type = tf.float32 if name == "epsilon" else tf.int64
    spec = {
        key: tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], label_type),
    }
    first = next(iter(tf.data.TFRecordDataset(list(map(str, out.path.glob("*-validation.tf*"))))))
    parsed = tf.io.parse_single_example(first, spec)
    assert (parsed[key].numpy(), parsed["label"].numpy()) == (x[0].tobytes(), y[0])


def test_downloads_are_checked_and_cached_and_fail_with_a_cure(
    convert, file, tmp_path, monkeypatch
):
    listed = [
        download.Download(
            f"https://publisher.invalid/{name}", len(c), hashlib.sha256(c).hexdigest()
        )
        for name, c in idx_files().items()
        if file(f"mnist/{name}", c)
    ]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "in")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("FEDTF_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
        with pytest.raises(FedtfError, match="differs from the publisher's checksum"):
            convert("mnist")
        monkeypatch.setitem(download.DOWNLOADS, "mnist", tuple(listed))
        assert_holds(convert("mnist"), GREY, DIGITS)
        server.shutdown()
    assert_holds(convert("mnist"), GREY, DIGITS)
    os.truncate(next(tmp_path.glob("cache/downloads/**/*.gz")), 9)
    with pytest.raises(FedtfError, match=r"cache/downloads.* Delete it"):
        convert("mnist")
    with pytest.raises(FedtfError, match=r"Fetch https://.*adult.data .*adult.test .*--source"):
        convert("adult")


def test_a_server_that_stalls_is_given_up(convert, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "_LONGEST_WAIT", 0.05)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("FEDTF_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(FedtfError, match="timed out"):
            convert("adult")


def test_a_lookalike_is_not_converted_under_the_other_s_name(convert, file):
    for each in idx_files().items():
        folder = file(*each).parent
    file("train-labels-idx1-ubyte.gz", idx(np.array([5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5])))
    with pytest.raises(FedtfError, match="the rows of mnist"):
        convert("fashion_mnist", source=folder)
    with pytest.raises(FedtfError, match="publisher's names"):
        convert("mnist", source=file("train-images-idx3-ubyte (1).gz", idx(GREY)))


def test_adult_keeps_its_validation_file_and_takes_no_index_for_a_column(convert, file):
    for name in ("train", "val", "test"):
        folder = file(f"{name}.csv", ADULT).parent
    assert len(stored(convert("adult", source=folder), "validation").y) == 2
    (folder / "val.csv").rename(file("folds/val.csv", ""))
    assert "validation" not in StoredDataset(convert("adult", source=folder)).splits
    with pytest.raises(FedtfError, match="other does not hold the test split"):
        convert(
            "adult", source=folder / "train.csv", test_source=file("other/train.csv", ADULT).parent
        )
    rows = [line.split(",") for line in (HEADER + ADULT).splitlines()]
    cut = "".join(",".join([str(n or ""), *r[:2], *r[3:]]) + "\n" for n, r in enumerate(rows))
    with pytest.raises(FedtfError, match="lacks one of fnlwgt"):
        convert("adult", source=file("cut.csv", cut))


def test_real_mnist(convert, real):
    with pytest.raises(FedtfError, match="the rows of mnist"):
        convert("fashion_mnist", source=real / "mnist")
    out = convert("mnist", source=real / "mnist", clients=100, partition="shards:per_client=2")
    train = json.loads((out.path / "manifest.json").read_text())["splits"]["train"]
    assert np.round(train["mean"] + train["std"], 4).tolist() == [0.1307, 0.3081]
    counts = StoredDataset(out).split("train").label_counts
    assert (counts.sum(1) == 600).all()
    assert np.mean(np.count_nonzero(counts, 1) == 2) > 0.7
    pixels = gzip.decompress((real / "mnist/train-images-idx3-ubyte.gz").read_bytes())[16:]
    assert stored(out).x.tobytes() == pixels


def test_one_file_is_not_both_splits(convert, file):
    path = file("rows", "1 1:0.5 2000:0.5\n")
    with pytest.raises(FedtfError, match="same file"):
        convert("epsilon", source=path, test_source=path)


def test_real_adult(convert, real):
    out = convert("adult", source=real / "adult", partition="column:name=native-country")
    assert [len(stored(out, split).y) for split in ("train", "test")] == [30_162, 15_060]
    assert "Dropped 2,399 train rows" in str(out)
    assert StoredDataset(out).manifest.client_names[-3:] == [
        "United-States",
        "Vietnam",
        "Yugoslavia",
    ]
    resaved = stored(convert("adult", source=real / "adult-resaved.csv"))
    assert set(map(bytes, resaved.x)) < set(map(bytes, stored(out).x))


def test_real_cifar(convert, real):
    pair = stored(convert("cifar10deau", source=real / "cifar10"), "test")
    raw = np.fromfile(real / "cifar10/cifar-10-batches-bin/test_batch.bin", np.uint8).reshape(
        -1, 3073
    )
    assert pair.rows.tolist() == np.flatnonzero(np.isin(raw[:, 0], [1, 4])).tolist()
    np.testing.assert_array_equal(pair.y, raw[pair.rows, 0] == 4)
    np.testing.assert_array_equal(pair.x[:, 1::3], raw[pair.rows, 1025:2049])
    coarse = stored(convert("cifar100", source=os.fspath(real / "cifar100"), label="coarse"))
    assert (len(coarse.y), coarse.schema.class_names[0]) == (700, "aquatic_mammals")
