import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import pytest

import fedtf
from support import contents, images, libsvm_text, python


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two workers, each a process of its own."""
    folder = tmp_path_factory.mktemp("dask")
    dask = Path(sys.executable).with_name("dask")
    shared = ["--scheduler-file", folder / "scheduler", "--host", "127.0.0.1", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    worker = [dask, "worker", *shared, "--no-nanny", "--nthreads", "1", "--local-directory", folder]
    commands = [[dask, "scheduler", *shared, "--port", "0"], worker, worker]
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with distributed.Client(
            scheduler_file=folder / "scheduler", set_as_default=False
        ) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()


def command(source, out, client=None):
    beam = (
        ["--", "--runner", "DaskRunner", "--dask_client_address", client.scheduler.address]
        if client
        else []
    )
    words = ["convert", "libsvm", "--source", source, "--out", out, "--partition", "dirichlet"]
    return python("-m", "fedtf", *words, "--test", "0.1", *beam)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "source").write_text(libsvm_text(1000, 200) * 20)
    options = {"source": folder / "source", "partition": "dirichlet", "test": 0.1}
    fedtf.convert("libsvm", folder / "local", **options)
    return folder


def test_both_workers_work_and_write_the_local_bytes(cluster, job):
    client, _ = cluster

    def written():
        import psutil

        return psutil.Process().io_counters().write_chars

    before = client.run(written)
    finished = command(job / "source", job / "dask", client)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert contents(job / "dask") == contents(job / "local")
    assert all(after - before[worker] > 1e6 for worker, after in client.run(written).items())


def test_arrays_reach_a_clusters_workers(cluster, convert):
    arrays = {"train": images(50), "test": images(9, seed=1)}
    beam = ["--runner", "DaskRunner", "--dask_client_address", cluster[0].scheduler.address]
    assert contents(convert(arrays, beam_options=beam).path) == contents(convert(arrays).path)


DRIVER = """
import socket, sys, fedtf
moved = {"recv_into": 0, "send": 0}
def count(name):
    real = getattr(socket.socket, name)
    def counted(*arguments):
        moved[name] += (size := real(*arguments))
        return size
    setattr(socket.socket, name, counted)
count("recv_into"), count("send")
# Opening a block of staged values fails.
sys.addaudithook(lambda event, given: event == "open" and "block-" in str(given[0]) and 1 / 0)
beam = ["--runner", "DaskRunner", "--dask_client_address", sys.argv[3]]
fedtf.convert("libsvm", sys.argv[2], source=sys.argv[1], beam_options=beam)
print(moved["recv_into"], moved["send"])
"""


def test_no_values_pass_through_the_driver(cluster, job):
    finished = python("-c", DRIVER, job / "source", job / "driver", cluster[0].scheduler.address)
    assert finished.returncode == 0, finished.stderr
    written = sum(map(len, contents(job / "driver").values()))
    assert 0 < min(moved := list(map(int, finished.stdout.split()))) <= sum(moved) < written / 20


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_workers_error_is_our_one_message(cluster, file, tmp_path, on_dask):
    source = file("bad", "1 1:2\n1 2:x\n")
    finished = command(source, tmp_path / "d", cluster[0] if on_dask else None)
    assert finished.returncode == 1
    assert finished.stderr.startswith(f"fedtf: {source}, line 2: expected index:value")
    assert (finished.stderr.count("\n"), os.listdir(tmp_path)) == (1, ["in"])


def test_a_worker_killed_in_mid_job_changes_nothing(cluster, job):
    client, workers = cluster
    with ThreadPoolExecutor() as pool:
        running = pool.submit(command, job / "source", job / "killed", client)
        while not (running.done() or list(job.glob(".killed*/*/scratch/outline"))):
            time.sleep(0.005)
        assert not running.done()
        workers[0].kill()
        assert running.result().returncode == 0
    assert contents(job / "killed") == contents(job / "local")
