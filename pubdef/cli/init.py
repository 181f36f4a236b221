"""Write a commented study that audits your model on your images, and hardens it if it can."""

import shlex
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from pubdef.audit.study_file import as_text
from pubdef.cli import audit_options
from pubdef.inputs.data.readers.function import calling_once
from pubdef.plan.plan import Plan
from pubdef.plan.results import plan_file
from pubdef_core.errors import PubDefError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("study.yaml"), metavar="FILE", help="default: study.yaml"
    )
    audit_options.add_arguments(parser)


def planned(study: dict[str, Any], file: Path) -> tuple[str, Plan]:
    """The text for `file`, and its plan as it is read back from the same folder."""
    file.parent.mkdir(parents=True, exist_ok=True)
    text = as_text(study, file)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, suffix=".yaml") as draft:
        print(text, file=draft, flush=True)
        return text, plan_file(Path(draft.name).resolve())


@calling_once()
def main(args: Namespace) -> None:
    if args.output.exists():
        raise PubDefError(f"{args.output} exists, and is left as it is. Name a new file with -o.")
    study = audit_options.study(audit_options.parse(args, harden=None), args)
    try:
        text, _ = planned(study, args.output)
        with args.output.open("x", encoding="utf-8") as opened:
            opened.write(text)
    except OSError as error:
        raise PubDefError(
            f"{args.output} cannot be written: {error.strerror}. Name another with -o."
        ) from None
    for note in (*study.get("doubts", ()), *study.get("notes", ())):
        print(f"Warning: {note}")
    print(f"Wrote {args.output}.\nRead it, then start it with: pubdef run {shlex.quote(str(args.output))}")
