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


def _parse(words: list[str]) -> argparse.Namespace:
    """Read the command line. A command that has `passed_on` gets there the words that it does not know."""
    # Only the command that is asked for is imported.
    asked = [name for name in words[:1] if name in COMMANDS]
    parser = _parser(asked or COMMANDS)
    args, unknown = parser.parse_known_args(words)
    args.words = words
    args.started = time.monotonic()
    if "passed_on" in args:
        args.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return args


def _refuse(message: str) -> int:
    print(scrub(f"Error: {message}"), file=sys.stderr)
    return 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if argv is None:
        argv = sys.argv[1:]
    # Importing torch makes a million objects that live for good. Searching them for garbage takes seconds.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    args = _parse(list(argv))
    try:
        return import_module(f"{__name__}.{args.command}").main(args) or 0
    except PubDefError as error:
        return _refuse(str(error))
    except OSError as error:
        return _refuse(no_room(error, "the results") or str(error))
    except KeyboardInterrupt:
        return 130
