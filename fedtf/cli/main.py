"""Parses the command line, and turns every expected failure into one message."""

import argparse
import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence

from fedtf.errors import FedtfError
from fedtf.terminal import printable

# Each is a module beside this one, with `EXAMPLES`, `configure(parser)` and `run(arguments)`.
# Only the chosen one is imported, and it imports heavy libraries inside `run`.
COMMANDS = {
    "convert": "turn a source into per-client TFRecords",
    "inspect": "describe a dataset, or anyone's TFRecord files",
    "head": "show the first records",
    "verify": "check every record and checksum",
    "plot": "draw the clients' labels or sizes",
    "export": "write one client's dataset, for its site",
    "embed": "turn images into VGG16 features",
    "demo": "convert, split, stream and train, with no download",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # Slow to import, for what it is.

        print(f"fedtf {version('fedtf')}")
        parser.exit()


def run(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    parser = argparse.ArgumentParser(
        prog="fedtf",
        description="The data layer for federated and decentralised learning in TensorFlow.",
        epilog="Start with `fedtf demo`. `fedtf COMMAND --help` has examples.",
        suggest_on_error=True,
        color=False,
    )
    parser.add_argument(
        "--version",
        action=_Version,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            suggest_on_error=True,
        )
        if name in argv[:1]:
            module = importlib.import_module(f"fedtf.cli.{name}")
            command.epilog = "examples:\n" + module.EXAMPLES
            command.set_defaults(run=module.run)
            module.configure(command)
    ours, beam_options = list(argv), []
    if ours[:1] == ["convert"] and "--" in ours:
        ours, beam_options = ours[: ours.index("--")], ours[ours.index("--") + 1 :]
    arguments = parser.parse_args(ours)
    arguments.beam_options = beam_options
    try:
        status = arguments.run(arguments) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would fail again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (FedtfError, OSError) as error:
        print(f"fedtf: {printable(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fedtf: interrupted.", file=sys.stderr)
        return 130


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.disable(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up, as after Ctrl-C.
    # Beam and TensorFlow load as millions of objects, and searching those for cycles, while they
    # load and again at exit, would take a third of a short command's time.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
