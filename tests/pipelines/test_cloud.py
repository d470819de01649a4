import os
import shutil
import socket

import fsspec
import numpy as np
import pytest
from apache_beam.options.pipeline_options import SetupOptions
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from gcp_storage_emulator import server as emulator

import fedtf
from fedtf import FedtfError
from fedtf.pipelines.job.runners import Runner
from fedtf.records import storage
from support import contents, gathered, libsvm_text, python


@pytest.fixture(scope="module")
def bucket():
    """An emulated gs://bucket; gives the list of requests that it has had."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    requests, handle = [], emulator.Router.handle

    def counted(self, method):
        requests.append(self._request_handler.path)
        return handle(self, method)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
        patch.setattr(emulator.Router, "handle", counted)
        server = emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
        server.start()
        storage.as_path("gs://bucket/source").write_text(libsvm_text(400))
        yield requests
        server.stop()


@pytest.fixture
def as_on_a_cluster(monkeypatch):
    """The graph that clusters run, with staging in the bucket, on the local engine."""
    monkeypatch.setattr(
        Runner, "is_local", property(lambda self: hasattr(self, "_runner") is False)
    )


def test_a_bucket_as_source_and_output_gives_the_local_bytes(bucket, convert, file, cli):
    local = convert("libsvm", source=file("source", libsvm_text(400)), clients=3)
    out = fedtf.convert("libsvm", "gs://bucket/out", source="gs://bucket/source", clients=3)
    assert contents(out) == contents(local)
    assert any("ifGenerationMatch=0" in request for request in bucket)
    assert cli("verify", "gs://bucket/out").out == "OK: 400 records in 3 files\n"
    assert cli("inspect", "gs://bucket/out").out == cli("inspect", local.path).out
    assert cli("inspect", "gs://bucket/out/*tfrecord-*").out.startswith("400 records in 3 files")
    for memory in ("1GiB", 20_000):
        both = (
            gathered(fedtf.load(path, memory=memory).stream(32, seed=0, epochs=1))[0]
            for path in (out, local)
        )
        np.testing.assert_array_equal(*both)
    with pytest.raises(FedtfError, match="must be new"):
        fedtf.convert("digits", "gs://bucket/out", overwrite=True)


def test_a_file_keeps_a_last_carriage_return(bucket):
    storage.write(path := storage.as_path("gs://bucket/cr"), b"checksum\r")
    assert storage.read(path) == b"checksum\r"


def test_a_part_of_a_file_is_read(bucket):
    storage.write(path := storage.as_path("gs://bucket/blocks"), b"aabbccd")
    assert [storage.read_spans(path, [span]) for span in ((2, 4), (4, 8))] == [b"bb", b"ccd"]


def test_requests_grow_with_blocks_plus_files(bucket, as_on_a_cluster, monkeypatch, convert):
    counts = {}
    for blocks, files in ((2, 2), (2, 20), (20, 2), (20, 20)):
        monkeypatch.setattr("fedtf.pipelines.sources.base.BLOCK_BYTES", 90_000 // blocks)
        bucket.clear()
        fedtf.convert(
            "libsvm", f"gs://bucket/{blocks}-{files}", source="gs://bucket/source", clients=files
        )
        counts[blocks, files] = len(bucket)
    assert counts[20, 20] - counts[20, 2] == counts[2, 20] - counts[2, 2] <= 3 * 18
    assert contents("gs://bucket/2-20") == contents("gs://bucket/20-20")


def test_a_failed_job_leaves_the_bucket_as_it_was(bucket, as_on_a_cluster, file):
    with pytest.raises(FedtfError, match="line 2"):
        fedtf.convert("libsvm", "gs://bucket/failed", source=file("bad", "1 1:2\n1 2:x\n"))
    assert not storage.as_path("gs://bucket/failed").exists()


def test_dataflow_builds_the_whole_job_with_a_wheel_and_no_local_path(
    bucket, file, tmp_path, monkeypatch
):
    seen, run_pipeline = {}, DataflowRunner.run_pipeline

    def watched(self, pipeline, options, *rest):
        (wheel,) = options.view_as(SetupOptions).extra_packages
        seen["wheel"], seen["graph"] = shutil.copy(wheel, tmp_path), pipeline.to_runner_api()
        return run_pipeline(self, pipeline, options, *rest)

    def watched_run(self, job, run=Runner.run):
        seen["places"] = [
            str(job.folder),
            str(job.scratch),
            *(f.url for f in job.planning.reading.files),
        ]
        return run(self, job)

    monkeypatch.setattr(DataflowRunner, "run_pipeline", watched)
    monkeypatch.setattr(Runner, "run", watched_run)
    options = "--runner DataflowRunner --project p-1234 --region us-central1 --no_auth"
    options += " --temp_location gs://bucket/tmp --dry_run=True"
    source = file("local", libsvm_text(30))
    summary = fedtf.convert(
        "libsvm", "gs://bucket/dry", source=source, beam_options=options.split()
    )
    assert "dry run" in str(summary)
    assert not storage.as_path("gs://bucket/dry").exists()
    steps = {step.unique_name for step in seen["graph"].components.transforms.values()}
    assert {"Scan", "Plan", "Route", "Exchange", "Write", "Finish"} <= steps
    assert all(place.startswith("gs://") for place in seen["places"])
    site = tmp_path / "site"
    assert (
        python(
            "-m", "pip", "install", "--no-deps", "--no-index", "-t", site, seen["wheel"]
        ).returncode
        == 0
    )
    program = "import fedtf.pipelines.job.graph as j, fedtf.records.writer as w; print(j, w)"
    found = python("-c", program, cwd=site, env={**os.environ, "PYTHONPATH": str(site)})
    assert found.stdout.count(str(site)) == 2
