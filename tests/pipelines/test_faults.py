import errno
import os
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import fedtf
from fedtf import FedtfError
from fedtf.pipelines.job.supervisor import Supervised
from fedtf.pipelines.steps.planning import Planning
from fedtf.records import writer
from fedtf.records.publish import building
from support import contents, images, libsvm_text, python

ARRAYS = {"train": images(300)}

# Converts again and again in forks, each sent a signal at a later change to the file system.
SIGNALLED = """
import gc, os, signal, sys
from pathlib import Path
from fedtf.cli.main import run

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
source, root, number = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
def convert(seed, workers=1):
    return run(["convert", "libsvm", "--source", source, "--out", str(root / "d"), "--clients", "2",
                "--seed", str(seed), "--overwrite", "--", "--direct_num_workers", str(workers)])
def signalled(seed, moment):
    if not (child := os.fork()):
        calls = iter(range(10**9))
        def hook(event, arguments):
            is_ours = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") or (
                event == "open" and str(root) in str(arguments[0]) and arguments[2] & os.O_CREAT)
            if is_ours and next(calls) == moment:
                os.kill(os.getpid(), number)
        sys.addaudithook(hook)
        os._exit(convert(seed, 2))
    return os.waitpid(child, 0)[1]
def held():
    return {file.name: file.read_bytes() for file in root.glob("d/*")}

versions = [convert(seed) or held() for seed in (0, 1)]
gc.freeze()
for moment in range(0, 1000, 1 if number == signal.SIGKILL else 5):
    before = held()
    seed = 1 - versions.index(before)
    if not signalled(seed, moment):
        break
    # Only between the two renames is --out absent, and then the old dataset is beside it.
    assert held() in versions or (not held() and list(root.glob(".d*/old/manifest.json"))), moment
    if os.listdir(root) != ["d"]:  # Otherwise the next moment's run starts from the same state.
        assert not convert(seed) and held() == versions[seed] and os.listdir(root) == ["d"], moment
assert held() == versions[seed] and os.listdir(root) == ["d"]
print("moments", moment)
"""


@pytest.mark.parametrize("number", [9, 2], ids=["kill -9", "Ctrl-C"])
def test_a_signal_at_any_moment_leaves_a_whole_dataset_and_the_command_then_works(
    file, tmp_path, number
):
    (tmp_path / "out").mkdir()
    finished = python("-c", SIGNALLED, file("t", libsvm_text(30)), tmp_path / "out", number)
    assert finished.returncode == 0, finished.stderr
    assert int(finished.stdout.split()[-1]) > 20


def test_the_same_source_gives_the_same_bytes_on_any_number_of_workers(convert, file, small_blocks):
    options = {"source": file("t", libsvm_text(90)), "partition": "dirichlet", "validation": 0.2}
    outs = [convert("libsvm", **options, beam_options=f"--direct_num_workers {n}") for n in "13"]
    assert contents(outs[0]) == contents(outs[1]) != contents(convert("libsvm", **options, seed=1))


def test_every_step_may_run_twice_at_once(convert, file, small_blocks, monkeypatch):
    options = {"source": file("t", libsvm_text(90)), "clients": 4}
    expected, once = contents(convert("libsvm", **options)), Supervised.process

    def twice(self, element):
        given = element and (element[0], list(element[1]))  # An impulse is empty.
        with ThreadPoolExecutor(2) as pool:
            for outputs in pool.map(lambda _: list(once(self, given)), range(2)):
                yield from outputs

    monkeypatch.setattr(Supervised, "process", twice)
    assert contents(convert("libsvm", **options)) == expected


def test_a_full_disk_keeps_the_old_dataset_and_leaves_no_scratch(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    old = contents(fedtf.convert(ARRAYS, tmp_path / "d"))
    monkeypatch.setattr(writer, "write_files", full)
    with pytest.raises(FedtfError, match="No space left"):
        fedtf.convert(ARRAYS, tmp_path / "d", seed=1, overwrite=True)
    assert (os.listdir(tmp_path), contents(tmp_path / "d")) == (["d"], old)


def test_only_a_dataset_is_replaced_and_only_when_asked(tmp_path):
    out = fedtf.convert(ARRAYS, tmp_path / "d").path
    with pytest.raises(FedtfError, match="--overwrite"):
        fedtf.convert(ARRAYS, out)
    fedtf.convert(ARRAYS, out, clients=2, overwrite=True)
    assert len(list(out.glob("*tfrecord*"))) == 2
    (out / "notes.txt").write_text("mine")
    for target, message in (
        (out, "would be lost"),
        (out / "notes.txt", "not a fedtf"),
        (tmp_path, "not a fedtf"),
    ):
        with pytest.raises(FedtfError, match=message):
            fedtf.convert(ARRAYS, target, overwrite=True)
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("out", ["{}/d", "memory://bucket{}/d"])
def test_two_jobs_cannot_share_one_out(tmp_path, out):
    with building(out.format(tmp_path)) as build:
        (build.folder / "first").write_bytes(b"1")
        with pytest.raises(FedtfError, match=r"[Aa]nother job"):
            fedtf.convert(ARRAYS, out.format(tmp_path), overwrite=True)
    assert contents(out.format(tmp_path)) == {"first": b"1"}


def test_of_two_jobs_that_both_find_a_store_empty_one_wins(tmp_path, monkeypatch):
    out = f"memory://bucket{tmp_path}/d"
    with building(out), monkeypatch.context() as patch:
        patch.setattr(type(fsspec.filesystem("memory")), "find", lambda *_: [])
        with pytest.raises(FedtfError, match="claimed"), building(out):
            pass


def test_a_source_that_changes_during_the_job_is_noticed(convert, file, monkeypatch):
    source, plan = file("t", libsvm_text(30)), Planning.__call__

    def late_change(*arguments):
        source.write_text(source.read_text().replace("1:", "0:", 1))
        return plan(*arguments)

    monkeypatch.setattr(Planning, "__call__", late_change)
    with pytest.raises(FedtfError, match="changed during the job"):
        convert("libsvm", source=source)


def test_the_default_run_opens_no_socket_and_imports_no_tensorflow(tmp_path):
    program = """
import sys, psutil
from fedtf.cli.main import run
events = []
watched = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, arguments: event in watched and events.append(arguments))
assert run(["convert", "digits", "--out", sys.argv[1], "--", "--runner", "DirectRunner"]) == 0
assert (events, psutil.Process().net_connections(), "tensorflow" in sys.modules) == ([], [], False)
"""
    finished = python("-c", program, tmp_path / "d")
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--direct_num_worker=2"], "Did you mean --direct_num_workers"),
        (["--direct_num_workers", "x"], "invalid int"),
        (["--direct_num_workers=-1"], "at least 0"),
        (["--dry_run=True"], "Only Dataflow"),
        (["--runner", "NoSuchRunner"], "NoSuchRunner"),
        (["--runner", "DataflowRunner"], "gs://"),
    ],
)
def test_a_wrong_beam_option_is_an_error(cli, tmp_path, options, message):
    result = cli("convert", "digits", "--out", tmp_path / "d", "--", *options)
    assert result.status == 1
    assert message in result.err
