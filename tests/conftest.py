import gc
import os
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from fedtf.cli.main import run
from support import ROOT

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
# No Google client may ask a cloud metadata address for credentials.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads spin, on the other worker's core.
gc.set_threshold(1_000_000)  # A collection walks all that TensorFlow and Beam have loaded.

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The examples are slow, so at the end they would leave the other worker idle."""
    items.sort(key=lambda item: item.path.name != "test_examples.py")


@pytest.fixture(scope="session")
def real():
    """The folder of real datasets beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real datasets in ../shared/data are absent")
    return folder


@pytest.fixture
def cli(capsys):
    """Runs a `fedtf` command in this process; gives its `status`, `out` and `err`."""

    def call(*arguments):
        try:
            with mock.patch.dict(os.environ):
                status = run([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return call
