import argparse

from fedtf.cli.arguments import add_paths
from fedtf.errors import first_of
from fedtf.terminal import count_of, printable

EXAMPLES = """\
  fedtf verify out/mnist out/cifar
  fedtf verify 'gs://bucket/train-*' && echo sound

Records count from 0. The exit status is 1 if anything is wrong."""


def configure(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)


def run(arguments: argparse.Namespace) -> int:
    from fedtf.records.inspection.target import open_targets
    from fedtf.records.inspection.verify import verify

    verdict = verify(open_targets(arguments.paths))
    for problem in verdict.problems:
        print(printable(problem))
    if verdict.empty:
        print(printable(f"No records in {first_of(verdict.empty, 10)}."))
    files = count_of(verdict.files, "file")
    if verdict.problems:
        print(f"FAILED: {count_of(len(verdict.problems), 'problem')} in {files}")
    else:
        print(f"OK: {count_of(verdict.records, 'record')} in {files}")
    return int(bool(verdict.problems))
