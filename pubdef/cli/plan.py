"""Count a study's jobs, gradient passes, disk space, files and time, and write nothing."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pubdef.plan.estimate import JOB_FILES, Work, work_left
from pubdef.plan.job import Job
from pubdef.plan.papers.targets import NAMES, Papers
from pubdef.plan.plan import Plan
from pubdef.plan.results import PAGE, SUMMARY, job_for, naming, plan_file
from pubdef.study.loading import find_study
from pubdef_core.errors import PubDefError, suggest

STAGES = {
    "data": ("describe_data", "prepare_data"),
    "models": ("fetch_model", "fit_head", "check_model", "assemble"),
    "training": ("train", "train_tuned_twin", "retrain", "choose"),
    "attacks": ("generate_attack", "import_images", "respond"),
    "scoring": ("score",),
    "analyses and reports": ("query", "climb", "write_game", "tabulate", "write_page", "paper_result"),
}
"""Each stage's scripts."""
SEARCHED = "The search is counted to its last rung. It ends sooner for a model that breaks."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a study file, or a ready study's name")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="a target or an output (default: all)")
    parser.add_argument("--no-minutes", action="store_true", help="do not measure this machine's speed")


def _scaled(value: float, units: tuple[str, ...]) -> str:
    """Write a number to three digits in the largest of the `units` that fits, as in "4.8 GB"."""
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value /= 1000
        power += 1
    return f"{value:.3g} {units[power]}".strip()


class Total(NamedTuple):
    jobs: int
    passes: float
    disk: float
    files: float


def _total(work: list[Work]) -> Total:
    costs = [job.cost for _, job in work]
    return Total(
        jobs=len(costs),
        passes=sum(cost.passes for cost in costs),
        disk=sum(cost.disk for cost in costs),
        files=sum(JOB_FILES + cost.files for cost in costs),
    )


def totals(work: list[Work]) -> dict[str, Total]:
    """Add up the work of each stage that has any, and then all of it as `total`."""
    stages = {}
    for stage, scripts in STAGES.items():
        stages[stage] = [each for each in work if each.job.script in scripts]
    stages["total"] = work
    return {stage: _total(own) for stage, own in stages.items() if own}


def _print_table(work: list[Work], times: Mapping[str, Mapping[str, float]]) -> None:
    """Print a line for each stage. `times` are further columns, each with a figure for each script."""
    heading = f"{'stage':<22}{'jobs':>7}{'gradient passes':>18}{'disk':>10}{'files':>11}"
    print(heading + "".join(f"{name:>12}" for name in times))
    for stage, total in totals(work).items():
        passes = _scaled(total.passes, ("", "thousand", "million", "billion", "trillion"))
        disk = _scaled(total.disk, ("B", "kB", "MB", "GB", "TB"))
        files = float(f"{total.files:.2g}")
        line = f"{stage:<22}{total.jobs:>7,}{passes:>18}{disk:>10}{files:>11,.0f}"
        for column in times.values():
            scripts = STAGES.get(stage, column.keys())
            line += f"{sum(column.get(script, 0) for script in scripts):>12,.1f}"
        print(line)


def _outputs(target: str, papers: Papers) -> list[Path]:
    """Return the outputs by which the plan knows a target."""
    path = Path(target)
    if target in NAMES:
        return papers.folders(target)
    if target in ("all", "report.html"):
        return [PAGE]
    if path.parts[:1] == ("tables",):
        if path.stem.endswith("game"):
            return [Path(f"tables/{path.stem}.json")]
        return [SUMMARY]
    if "/" not in target:
        raise PubDefError(f"'{target}' is neither a target nor an output. {suggest(target, ['all', *NAMES])}")
    return [path]


def _times(plan: Plan, work: list[Work], *, measures: bool) -> tuple[dict[str, dict[str, float]], list[str]]:
    """Return the table's columns of time, and notes on what those rest on."""
    if plan.study.device != "cuda" and not measures:
        return {}, []
    from pubdef.cli import timing  # It imports torch.

    columns = {}
    notes = []
    if plan.study.device == "cuda":
        hours = timing.count_gpu_hours(plan, work)
        columns["GPU-hours"] = hours.by_script
        notes.append(hours.basis)
    if measures:
        minutes = timing.measure(plan, work)
        notes.append(minutes.basis)
        if minutes.by_script:
            columns["minutes"] = minutes.by_script
            notes[-1] += f" {timing.in_words(plan, minutes.by_script, os.cpu_count() or 1)}"
    return columns, notes


def _print_calls(plan: Plan, scorings: list[Job]) -> None:
    """Say how many images each `predict` function is sent, since a service may charge for them."""
    about = "about " if plan.search else ""
    for name, path in plan.jobs[SUMMARY]["models"].items():
        if plan.is_function(path):
            # An answer is a forward pass, which counts as a third of a pass.
            count = sum(round(3 * job.cost.passes) for job in scorings if job["model"] == path)
            print(f"The function of {name} is sent {about}{count:,} images in every run.")


def _print_missing(plan: Plan) -> None:
    missing = " ".join(dict.fromkeys(plan.missing))
    if plan.dataset.missing:
        print(f"\nThe sizes are guesses, and a run cannot start yet: {missing}")
    else:
        print(f"\nA run cannot start yet: {missing}")


def main(args: Namespace) -> None:
    file = find_study(args.study, Path.cwd())
    targets = args.targets or ["all"]
    plan = plan_file(file)
    scorings = list(plan.made_by("score").values())  # Before the papers add theirs.
    with naming(file):
        papers = Papers(plan)
    outputs = [output for target in targets for output in _outputs(target, papers)]
    for output in outputs:
        job_for(plan, output)
    work = work_left(plan, outputs)
    times, notes = _times(plan, work, measures=not args.no_minutes)
    if plan.search:
        notes.append(SEARCHED)

    dataset = plan.dataset
    sizes = ", ".join(f"{size:,} {split}" for split, size in dataset.sizes.items() if size)
    print(f"{file.stem}: {' '.join(targets)}")
    print(f"Images of {'×'.join(map(str, dataset.shape))} in {dataset.classes} classes: {sizes}\n")
    _print_table(work, times)
    print("\nEstimates for a run from nothing. A pass is one image through one network, forward and back.")
    for note in notes:
        print(note)
    _print_calls(plan, scorings)
    others = [name for name in ("all", *NAMES) if name not in (*targets, *papers.unavailable)]
    if others:
        print(f"Other targets, which docs/papers.md explains: {', '.join(others)}")
    if plan.missing:
        _print_missing(plan)
