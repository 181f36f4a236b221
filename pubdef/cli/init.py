"""Write a commented study that audits your model on your images, and hardens it if it can."""

import shlex
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NamedTuple

from pubdef.audit.study_file import as_text
from pubdef.cli import audit_options
from pubdef.inputs.data.readers.function import calling_once
from pubdef.plan.plan import Plan
from pubdef.plan.results import plan_file
from pubdef_core.errors import PubDefError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("study.yaml"),
        metavar="FILE",
        help="a new file (default: study.yaml)",
    )
    audit_options.add_arguments(parser)


class Planned(NamedTuple):
    text: str
    plan: Plan


def planned(study: dict[str, Any], file: Path) -> Planned:
    """Return the study as text for `file`, and its plan as it is read back from a draft beside `file`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    text = as_text(study, file)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, suffix=".yaml") as draft:
        print(text, file=draft, flush=True)
        return Planned(text, plan_file(Path(draft.name).resolve()))


@calling_once()
def main(args: Namespace) -> None:
    if args.output.exists():
        raise PubDefError(f"{args.output} exists, and is left as it is. Name a new file with -o.")
    wanted = audit_options.parse(args, harden=None)
    study = audit_options.study(wanted, args)
    try:
        text = planned(study, args.output).text
        with args.output.open("x", encoding="utf-8") as opened:
            opened.write(text)
    except OSError as error:
        raise PubDefError(
            f"{args.output} cannot be written: {error.strerror}. Name another with -o."
        ) from None
    for note in (*study.get("doubts", ()), *study.get("notes", ())):
        print(f"Warning: {note}")
    print(f"Wrote {args.output}.\nRead it, then start it with: pubdef run {shlex.quote(str(args.output))}")
