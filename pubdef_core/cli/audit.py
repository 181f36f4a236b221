"""Audit your model on your images against attacks from public models, from one command to a verdict.

The study and its results go to DIR/<name>/. Other options go to Snakemake, as they do for `pubdef run`.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pubdef_core.artifacts import replacing
from pubdef_core.cli import init, run, wishes


def add_arguments(parser: ArgumentParser) -> None:
    wishes.add_arguments(parser)
    parser.add_argument(
        "--harden", action="store_true", help="also fine-tune the model against these attacks"
    )
    parser.add_argument("--name", help="of the folder in DIR (default: that of IMAGES)")
    run.add_options(parser)


def main(args: Namespace) -> int:
    wanted, name = (
        wishes.wishes(args, harden=args.harden),
        wishes.as_name(args.name or args.images.resolve().stem),
    )

    from pubdef_core.auditing.recipe import DEPLOYED, HARDENED
    from pubdef_core.auditing.starter import starter
    from pubdef_core.running.staleness import require_own

    args.results = args.results or "results"
    file = (Path(args.results).expanduser() / name / f"{name}.yaml").resolve()
    require_own(file, file.parent)
    text = init.planned_text({"title": f"Audit on {name}"} | starter(wanted), file)
    if file.exists() and file.read_bytes() != text.encode():
        file.replace(file.with_suffix(".previous"))  # It may hold the user's edits.
    with replacing(file) as draft:
        draft.write_bytes(text.encode())
    args.study = str(file)
    return run.to_verdict(args, [HARDENED if args.harden else DEPLOYED])
