import argparse

from fedtf.terminal import count_of, printable

EXAMPLES = """\
  fedtf verify out/mnist
  fedtf verify 'gs://bucket/train-*' && echo sound

Records count from 0. The exit status is 1 if anything is wrong."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a dataset, or a TFRecord file, folder or glob"
    )


def run(arguments: argparse.Namespace) -> int:
    from fedtf.records.dataset import StoredDataset
    from fedtf.records.inspection.target import open_target
    from fedtf.records.inspection.verify import verify_dataset, verify_files

    target = open_target(arguments.path)
    verdict = verify_dataset(target) if isinstance(target, StoredDataset) else verify_files(target)
    for problem in verdict.problems:
        print(printable(problem))
    files = count_of(verdict.files, "file")
    if verdict.problems:
        print(f"FAILED: {count_of(len(verdict.problems), 'problem')} in {files}")
    else:
        print(f"OK: {count_of(verdict.records, 'record')} in {files}")
    return int(bool(verdict.problems))
