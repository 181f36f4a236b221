"""Audit your model on your images against attacks from public models, from one command to a verdict.

The study and its results go to DIR/<name>/. Other options go to Snakemake, as they do for `pubdef run`.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pubdef_core.artifacts import replacing
from pubdef_core.cli import audit_options, init, run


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


def _estimate(file: Path, cores: int) -> None:
    from pubdef_core.cli import timing
    from pubdef_core.plan.estimate import work_left
    from pubdef_core.plan.results import plan_file

    plan = plan_file(file)
    work = work_left(plan, folder=file.parent)
    if any(each.job.cost.passes for each in work):
        minutes, _ = timing.measure(plan, work)
        print(timing.in_words(minutes, cores), file=sys.stderr)


def main(args: Namespace) -> int:
    wanted, images, dry = (
        audit_options.parse(args, harden=args.harden),
        args.images.resolve(),
        run.is_dry(args),
    )
    name = audit_options.as_name(args.name or (images.name if images.is_dir() else images.stem))
    import torch

    from pubdef_core.auditing.recipe import DEPLOYED, HARDENED
    from pubdef_core.running import history
    from pubdef_core.running.results_folder import require_own

    cores = int(args.cores) if args.cores and args.cores.isdecimal() else os.cpu_count() or 1
    torch.set_num_threads(max(1, min(cores, torch.get_num_threads())))  # For trying the models first.
    file = (Path(args.results or "results").expanduser() / name / f"{name}.yaml").resolve()
    require_own(file, file.parent)
    wanted.results = file.parents[1]
    study = {"title": f"Audit on {name}"} | audit_options.study(wanted, args)
    args.config += [f"judged={HARDENED if args.harden else DEPLOYED}"]
    if dry:
        with history.stand_in(file.parent) as copy:
            _write(init.planned_text(study, copy / file.name), copy / file.name, args)
            return run.to_targets(args)
    text = init.planned_text(study, file)
    with run.owning(file.parent), history.keeping_earlier(file, study["defenses"], DEPLOYED):
        _write(text, file, args)
        _estimate(file, cores)
        status = run.to_verdict(args)
    if status == 1:
        print(audit_options.KEYS_AS_OPTIONS, file=sys.stderr)
    return status
