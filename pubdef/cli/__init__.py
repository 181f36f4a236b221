"""The `pubdef` command. A subcommand is a module with `add_arguments`, `main`, and a docstring as help."""

import argparse
import atexit
import gc
import sys
import time
from collections.abc import Sequence
from importlib import import_module

import pubdef_core
from pubdef.credentials import scrub
from pubdef_core.errors import PubDefError, no_room

COMMANDS = ("audit", "init", "plan", "run", "inspect", "export")


def _parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pubdef", description=str(pubdef_core.__doc__).splitlines()[0])
    parser.add_argument("--version", action="version", version=f"pubdef {pubdef_core.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name in commands:
        module = import_module(f"{__name__}.{name}")
        text = str(module.__doc__)
        command = subparsers.add_parser(name, help=text.splitlines()[0], description=text, allow_abbrev=False)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    # Importing torch makes a million objects that live for good. Searching them for garbage takes seconds.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Only the command that is asked for is imported.
    parser = _parser(argv[:1] if argv and argv[0] in COMMANDS else COMMANDS)
    args, unknown = parser.parse_known_args(argv)
    args.words = argv
    args.started = time.monotonic()
    if "passed_on" in args:
        args.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        return import_module(f"{__name__}.{args.command}").main(args) or 0
    except (PubDefError, OSError) as error:
        full = no_room(error, "the results") if isinstance(error, OSError) else None
        print(scrub(f"Error: {full or error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
