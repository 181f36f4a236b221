"""Audit your model on your images against attacks from public models, from one command to a verdict.

The study and its results go to DIR/<name>/. Other options go to Snakemake, as they do for `pubdef run`.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from pubdef.audit.recipe import DEPLOYED, HARDENED
from pubdef.cli import audit_options, init, run
from pubdef.cli.claim import Claim
from pubdef.cli.hardening_time import hardening_time
from pubdef.cli.key_options import as_options
from pubdef.inputs.data.readers.function import calling_once
from pubdef.run import history
from pubdef.run.results_folder import require_own, take_keys_at_fault
from pubdef_core.files import replacing
from pubdef_core.progress import say, status_line


def add_arguments(parser: ArgumentParser) -> None:
    audit_options.add_arguments(parser)
    parser.add_argument(
        "--harden", action="store_true", help="also fine-tune the model against these attacks"
    )
    parser.add_argument("--name", help="the name of the audit's folder in DIR (default: that of IMAGES)")
    run.add_options(parser)


def _default_name(images: Path) -> str:
    if images.is_dir():
        return images.name
    if ".py:" in images.name:
        return images.name.replace(".py:", "-")
    return images.stem


def _limit_threads(cores: str | None) -> None:
    """Keep this process to the --cores that its jobs get."""
    import torch

    limit = os.cpu_count() or 1
    if cores and cores.isdecimal():
        limit = int(cores)
    torch.set_num_threads(max(1, min(limit, torch.get_num_threads())))


def _make_study(args: Namespace, file: Path) -> dict[str, Any]:
    """Try the model, find its ancestor, and return the keys of the study that is to be saved as `file`."""
    say("Loading the model.")
    with status_line(lambda: "checking the model on clean images, and looking for its ancestor"):
        wanted = audit_options.parse(args, harden=args.harden)
        wanted.results = file.parents[1]
        _limit_threads(args.cores)
        return {"title": f"Audit on {file.stem}"} | audit_options.study(wanted, args)


def _save_study(text: str, file: Path, args: Namespace) -> None:
    """Write the study, and make it the one that `args` run."""
    with replacing(file) as draft:
        draft.write_bytes(text.encode())
    args.study = str(file)
    args.results = str(file.parents[1])


def _dry_run(args: Namespace, file: Path) -> int:
    study = _make_study(args, file)
    with history.copy_for_dry_run(file.parent) as folder:
        copy = folder / file.name
        _save_study(init.planned(study, copy).text, copy, args)
        return run.dry_run(args)


def _audit(args: Namespace, file: Path) -> int:
    folder = file.parent
    with Claim(folder) as claim, history.keeping_earlier(file, DEPLOYED) as earlier:
        study = _make_study(args, file)
        claim.take()
        text, plan = init.planned(study, file)
        if earlier:
            earlier.make_way_for(plan)
        _save_study(text, file, args)
        take_keys_at_fault(folder)  # An earlier run may have left some.
        status = run.to_verdict(args)

        options = as_options(take_keys_at_fault(folder))
        if options:
            print(options, file=sys.stderr)
        if status in (0, run.FAILED) and not args.harden:
            estimate = hardening_time(study, plan, file)
            if estimate:
                print(estimate)
    return status


@calling_once()
def main(args: Namespace) -> int:
    name = audit_options.as_name(args.name or _default_name(args.images.resolve()))
    results = Path(args.results or "results").expanduser()
    file = (results / name / f"{name}.yaml").resolve()
    require_own(file, file.parent)
    judged = HARDENED if args.harden else DEPLOYED
    args.config += [f"judged={judged}"]
    if run.is_dry(args):
        return _dry_run(args, file)
    return _audit(args, file)
