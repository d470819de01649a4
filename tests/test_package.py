import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

import fedtf
from forking import printed_by
from support import ROOT, python

NEVER = {
    "records": {"tensorflow", "tensorflow_datasets", "keras", "apache_beam", "fedtf.pipelines"},
    "pipelines": {"tensorflow", "keras", "fedtf.reader", "fedtf.ops"},
    "fedtf": {"apache_beam"},
    **{
        f"pipelines/{name}": {"apache_beam"}
        for name in ("sources", "planning", "partitioners", "steps")
    },
}


@pytest.mark.parametrize("folder", NEVER)
def test_each_folder_keeps_to_its_imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        names |= {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
        assert not [
            n for n in names for never in NEVER[folder] if f"{n}.".startswith(f"{never}.")
        ], path


def test_heavy_libraries_load_only_when_a_name_needs_them():
    program = """
import sys, fedtf
def loaded(): return [name for name in ("tensorflow", "apache_beam") if name in sys.modules]
fedtf.FedtfError, fedtf.export, fedtf.plot
print(loaded())"""
    assert python("-c", program).stdout == "[]\n"
    assert printed_by(program.replace("fedtf.plot", "fedtf.load")) == "['tensorflow']\n"


def test_every_public_name_exists_and_is_listed_for_editors():
    assert {"convert", "load", "Parser", "Field", "VGG16", "compress", "topology"} <= set(
        dir(fedtf)
    )
    assert all(getattr(fedtf, name) is not None for name in fedtf.__all__)


def test_every_public_signature_can_be_shown():
    owners = fedtf, fedtf.compress, fedtf.topology
    public = [getattr(owner, name) for owner in owners for name in owner.__all__]
    members = [member for named in public for member in (named, *vars(named).values())]
    shown = {f.__qualname__: inspect.signature(f) for f in members if inspect.isfunction(f)}
    assert "model" in shown["Data.embed"].parameters


def test_a_wheel_adds_one_name_and_runs_the_demo_from_elsewhere(tmp_path):
    ignored = shutil.ignore_patterns(".*", "tests", "docs", "build", "out", "*.egg-info")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    assert python("-m", "build", "--wheel", "--no-isolation", source).returncode == 0
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist() if "dist-info" not in name} == {
            "fedtf"
        }
        assert {"fedtf/py.typed", "fedtf/__init__.pyi"} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    (tmp_path / "work").mkdir()
    (tmp_path / "work/records.py").write_text("raise SystemExit('shadowed')")
    program = "import fedtf.pipelines as p, fedtf.cli.main as m; print(p.__file__); m.main()"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    del environment["TF_CPP_MIN_LOG_LEVEL"]
    command = [sys.executable, "-c", program, "demo"]
    demo = subprocess.run(
        command, cwd=tmp_path / "work", env=environment, capture_output=True, text=True
    )
    assert (demo.returncode, demo.stderr) == (0, "")
    assert demo.stdout.startswith(str(tmp_path / "site"))
    assert float(re.findall(r"accuracy ([\d.]+)%", demo.stdout)[-1]) > 90
