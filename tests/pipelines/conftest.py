import itertools

import numpy as np
import pytest

import fedtf


@pytest.fixture
def convert(tmp_path):
    """`fedtf.convert` into a new folder, with one client by default."""
    counter = itertools.count()

    def call(dataset, **options):
        if "partition" not in options:
            options.setdefault("clients", 1)
        return fedtf.convert(dataset, tmp_path / "out" / str(next(counter)), **options)

    return call


@pytest.fixture
def file(tmp_path):
    """Writes a source file, and gives its path."""

    def write(name, content):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def npz(file):
    def write(name, *unnamed, **arrays):
        np.savez(path := file(name, b""), *unnamed, **arrays)
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("fedtf.pipelines.sources.base.BLOCK_BYTES", 200)
