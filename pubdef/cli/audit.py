"""Audit your model on your images against attacks from public models, from one command to a verdict.

The study and its results go to DIR/<name>/. Other options go to Snakemake, as they do for `pubdef run`.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pubdef.audit.recipe import DEPLOYED, HARDENED
from pubdef.cli import audit_options, init, run
from pubdef.cli.hardening_time import hardening_time
from pubdef.inputs.data.readers.function import calling_once
from pubdef.run import history
from pubdef.run.results_folder import require_own
from pubdef_core.files import replacing
from pubdef_core.progress import say, status_line


def add_arguments(parser: ArgumentParser) -> None:
    audit_options.add_arguments(parser)
    parser.add_argument(
        "--harden", action="store_true", help="also fine-tune the model against these attacks"
    )
    parser.add_argument("--name", help="of the folder in DIR (default: that of IMAGES)")
    run.add_options(parser)


def _write(text: str, file: Path, args: Namespace) -> None:
    with replacing(file) as draft:
        draft.write_bytes(text.encode())
    args.study, args.results = str(file), str(file.parents[1])


def _study(args: Namespace, name: str, results: Path) -> dict[str, Any]:
    """Tries the model, and finds its ancestor."""
    say("Loading the model.")
    with status_line(lambda: "checking the model on clean images, and looking for its ancestor"):
        wanted = audit_options.parse(args, harden=args.harden)
        wanted.results = results

        import torch

        cores = int(args.cores) if args.cores and args.cores.isdecimal() else os.cpu_count() or 1
        torch.set_num_threads(max(1, min(cores, torch.get_num_threads())))
        return {"title": f"Audit on {name}"} | audit_options.study(wanted, args)


def _name(images: Path) -> str:
    if images.is_dir():
        return images.name
    if ".py:" in images.name:
        return images.name.replace(".py:", "-")
    return images.stem


@calling_once()
def main(args: Namespace) -> int:
    name = audit_options.as_name(args.name or _name(args.images.resolve()))
    file = (Path(args.results or "results").expanduser() / name / f"{name}.yaml").resolve()
    folder = file.parent
    require_own(file, folder)
    args.config += [f"judged={HARDENED if args.harden else DEPLOYED}"]

    if run.is_dry(args):
        study = _study(args, name, folder.parent)
        with history.copy_for_dry_run(folder) as copy:
            text, _ = init.planned(study, copy / file.name)
            _write(text, copy / file.name, args)
            return run.to_targets(args)

    with ExitStack() as stack:
        earlier = None
        existed = folder.exists()
        if existed:
            stack.enter_context(run.owning(folder))
            earlier = stack.enter_context(history.keeping_earlier(file, DEPLOYED))
        study = _study(args, name, folder.parent)
        if not existed:  # Only now, so that a mistake in the options leaves no folder behind.
            stack.enter_context(run.owning(folder))
        text, plan = init.planned(study, file)
        if earlier:
            earlier.make_way_for(plan)
        _write(text, file, args)
        status = run.to_verdict(args)
        if status in (0, run.FAILED) and not args.harden:
            estimate = hardening_time(study, plan, file)
            if estimate:
                print(estimate)
    if status == 1:
        print(audit_options.KEYS_AS_OPTIONS, file=sys.stderr)
    return status
