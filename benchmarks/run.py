"""Runs every `bench_NAME.py`, or the names given, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent

if __name__ == "__main__":
    names = sys.argv[1:] or sorted(p.stem.removeprefix("bench_") for p in HERE.glob("bench_*.py"))
    failed = []
    for name in names:
        print(f"\n### {name}\n\n| work | fedtf | against | its time | ratio | target | limit |")
        print("|---|---|---|---|---|---|---|", flush=True)
        quiet = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
        if subprocess.run([sys.executable, HERE / f"bench_{name}.py"], env=quiet).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
