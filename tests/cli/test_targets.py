"""Which files and which client a command's arguments mean."""

import gzip
import json
import os
import subprocess
import sys

import pytest
import tensorflow as tf

from support import images, write_dataset


@pytest.fixture
def files(tmp_path):
    """Files of one record each."""

    def write(names):
        for name in names.split():
            with tf.io.TFRecordWriter(str(tmp_path / name)) as out:
                out.write(name.encode())
        return [tmp_path / name for name in names.split()]

    return write


def sites(folder, names):
    return write_dataset(folder, {"train": (*images(6), [1, 2, 3])}, client_names=names.split())


def test_a_folder_means_all_its_records_and_no_other_file(tmp_path, files, cli):
    files("train.tfrecord valid-00000-of-00001 part-r-00000 extra")
    for other in ("train.tfrecord.idx", "_SUCCESS", "LICENSE"):
        (tmp_path / other).write_text("0 50\n" * 9)
    assert cli("verify", tmp_path).out == "OK: 4 records in 4 files\n"


def test_a_glob_that_the_shell_expands_is_taken(tmp_path, files, cli):
    paths = files("a b c")[:2]
    assert json.loads(cli("inspect", *paths, "--json").out)["records"] == 2
    assert len(cli("head", *paths, "--json").out.splitlines()) == 2
    dataset = sites(tmp_path / "d", "a b c")
    assert cli("verify", dataset, *paths, paths[0]).out.startswith("OK: 8 records")
    assert "by itself" in cli("inspect", dataset, *paths).err


def test_verify_notices_a_lost_shard_but_not_one_left_out(tmp_path, files, cli):
    first, second, third = files("d-0-of-3.tfr d-1-of-3.tfr d-2-of-3.tfr")
    assert cli("verify", first, second).status == 0
    third.unlink()
    assert cli("verify", first).status == 0
    for path in (tmp_path, tmp_path / "d-*"):
        assert "d-*-of-3.tfr: only 2 of these 3" in cli("verify", path).out
    second.unlink()
    assert "only 1 of these 3" in cli("verify", tmp_path).out


def test_verify_names_an_empty_shard_and_leaves_scripts_alone(tmp_path, files, cli):
    files("a.tfrecord b.tfrecord")[1].write_bytes(b"")
    (tmp_path / "make_tfrecords.py").write_text("import tensorflow as tf")
    assert cli("verify", tmp_path).out.endswith("b.tfrecord.\nOK: 1 record in 2 files\n")


def test_verify_reads_records_that_are_named_as_a_log(tmp_path, files, cli):
    files("a.tfrecord requests.log")
    assert cli("verify", tmp_path).out == "OK: 2 records in 2 files\n"


def test_verify_passes_no_damaged_file_by(tmp_path, files, cli):
    *_, odd = files("train.tfrecord _b.tfrecord val.rec")
    (tmp_path / "sizes").write_text("80 rows, which starts as zlib does\n")
    assert cli("verify", tmp_path).out == "OK: 3 records in 3 files\n"
    odd.write_bytes(odd.read_bytes().replace(b"val", b"vbl"))
    assert "val.rec, record 0" in cli("verify", tmp_path).out


def test_datasets_inside_a_folder_are_verified_by_their_manifests(tmp_path, files, cli):
    files("loose.tfrecord")
    first, second = (sites(tmp_path / "runs" / name, "a b c") for name in "ab")
    assert cli("verify", tmp_path).out == "OK: 13 records in 7 files\n"
    next(second.glob("*tfrecord*")).write_bytes(b"")
    assert "cut: the manifest lists" in cli("verify", tmp_path).out
    (first / "manifest.json").unlink()
    for file in second.glob("*tfrecord*"):
        file.unlink()
    assert "FAILED: 4 problems" in cli("verify", tmp_path).out


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input_is_read_and_checked(files, pack):
    content = pack(b"".join(path.read_bytes() for path in files("a b")))

    def piped(content, *words):
        command = [sys.executable, "-m", "fedtf", *words, "-"]
        return subprocess.run(command, input=content, capture_output=True).stdout.decode()

    report = json.loads(piped(content, "inspect", "--json"))
    assert (report["records"], report["bytes"]) == (2, len(content))
    assert piped(content, "head", "--json").count("\n") == 2
    assert "cut" in piped(content[:-3], "verify")
    assert "gave nothing" in piped(b"", "verify")


def test_a_source_may_not_be_a_pipe(tmp_path, cli):
    os.mkfifo(tmp_path / "pipe")
    refused = cli("convert", "csv", "--source", tmp_path / "pipe", "--out", tmp_path / "d")
    assert "is a pipe" in refused.err


@pytest.mark.parametrize(
    ("names", "given", "meant"),
    [
        ("1 2 3", "name:1", "1"),
        ("1 2 3", "id:1", "2"),
        ("1 2 3", "3", "3"),
        ("0 1 2", "1", "1"),
        ("101 102 103", "102", "102"),
        ("a b id:0", "id:0", "id:0"),
        ("a b c", "1", "b"),
    ],
)
def test_a_client_is_found_by_id_or_name(tmp_path, cli, names, given, meant):
    dataset = sites(tmp_path / "d", names)
    exported = cli("export", dataset, "--client", given, "--out", tmp_path / "site")
    assert f"1 client named {meant}," in exported.out
    row = cli("head", dataset, "--client", given, "-n", 1, "--json").out
    assert json.loads(row)["client_name"] == meant


def test_one_sites_number_never_exports_anothers_rows(tmp_path, cli):
    result = cli("export", sites(tmp_path / "d", "1 2 3"), "--client", 1, "--out", tmp_path / "s")
    assert "name:1 or id:1" in result.err
    assert not (tmp_path / "s").exists()
