"""Packs the running fedtf as a wheel for Dataflow's workers, however it was installed."""

import importlib
import importlib.metadata
import re
from pathlib import Path

from wheel.wheelfile import WheelFile

# Workers only convert, so they need not install what training and plotting do.
_NOT_ON_WORKERS = {"huggingface-hub", "keras", "matplotlib", "safetensors", "tensorflow"}


def build_worker_package(folder: Path, needs_tensorflow: bool) -> str:
    version = importlib.metadata.version("fedtf")
    requirements = [
        requirement
        for requirement in importlib.metadata.requires("fedtf") or ()
        if "extra ==" not in requirement
        and (needs_tensorflow or re.split(r"[^\w-]", requirement)[0] not in _NOT_ON_WORKERS)
    ]
    metadata = ["Metadata-Version: 2.1", "Name: fedtf", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in (*requirements, "gcsfs")]
    path = folder / f"fedtf-{version}-py3-none-any.whl"
    with WheelFile(path, "w") as wheel:
        files = {}
        for package in ("fedtf", "fedtf.records", "fedtf.pipelines"):
            root = Path(importlib.import_module(package).__path__[0])
            for file in root.rglob("*"):
                if file.suffix in (".py", ".pyi", ".json"):
                    files[f"{package.replace('.', '/')}/{file.relative_to(root).as_posix()}"] = file
        for name, file in sorted(files.items()):
            wheel.writestr(name, file.read_bytes())
        wheel.writestr(f"{wheel.dist_info_path}/METADATA", "\n".join(metadata) + "\n")
        wheel.writestr(
            f"{wheel.dist_info_path}/WHEEL",
            "Wheel-Version: 1.0\nGenerator: fedtf\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
    return str(path)
