"""Count a study's jobs, gradient passes, disk space and minutes, and write nothing."""

import json
import subprocess
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pubdef_core.cli.run import snakemake
from pubdef_core.errors import PubDefError, suggest

if TYPE_CHECKING:
    from pubdef_core.plan.plan import Plan

START_SECONDS = 0.5
STAGES = {
    "data": ("describe_", "prepare_", "draw_"),
    "models": ("fetch_", "fit_", "check_", "assemble"),
    "training": ("train_", "retrain", "choose"),
    "attacks": ("attack_", "import_", "respond"),
    "scoring": ("score_",),
    "analyses and reports": ("",),
}
"""How the names of each stage's rules begin."""
RACED = "Of the race, only the first heat is counted. The cells that go on cost about as much again."
FOLDERS = {
    "tables": "tables/summary.csv",
    "tables/game": "tables/game.json",
    "tables/simple_game": "tables/simple_game.json",
}
"""Outputs that stand for several files."""


class Total(NamedTuple):
    jobs: int
    passes: float
    disk: float


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a study file, or a ready study's name")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="a target or an output (default: all)")
    parser.add_argument("--no-minutes", action="store_true", help="do not measure this machine's speed")


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    return f"{value:.3g} {units[power]}".strip()


def _stage(rule: str) -> str:
    return next(stage for stage, starts in STAGES.items() if rule.startswith(starts))


def estimate(file: Path, targets: list[str]) -> dict[str, Total]:
    """The stages that have work, then their sum, from a dry run in an empty folder."""
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--dry-run", "--cores=1", "--logger-pubdef-jobs"]
        command, environment = snakemake(file, Path(scratch), options, ["--", *targets])
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if run.returncode:
        raise PubDefError(run.stderr.strip().removeprefix("Error: "))
    jobs = [job for job in map(json.loads, run.stdout.splitlines()) if "passes" in job]
    stages = {stage: [job for job in jobs if _stage(job["rule"]) == stage] for stage in STAGES} | {
        "total": jobs
    }
    return {
        stage: Total(len(each), sum(job["passes"] for job in each), sum(job["stored_bytes"] for job in each))
        for stage, each in stages.items()
        if each
    }


def _minutes(plan: "Plan", totals: dict[str, Total]) -> tuple[dict[str, float], str]:
    """Each stage's, and how they were found."""
    import torch

    from pubdef_core.cli.timing import Timing

    on_gpu = plan.study.device != "cpu" and torch.cuda.is_available()
    if plan.study.device == "cuda" and not on_gpu:
        return {}, "The study asks for a GPU. Run this where there is one to get minutes."
    torch.set_num_threads(1)
    speeds = (timing := Timing(plan, torch.device("cuda" if on_gpu else "cpu"))).per_pass()
    stages = {stage: total for stage, total in totals.items() if stage != "total"}
    found = {s: (START_SECONDS * t.jobs + speeds.get(s, 0) * t.passes) / 60 for s, t in stages.items()}
    how = f"Minutes are for one {'GPU' if on_gpu else 'core'} of this machine, from a short measurement."
    guessed = " A network that is known only from its files counts as a ResNet-18." * timing.guessed
    return found | {"total": sum(found.values())}, how + guessed


def main(args: Namespace) -> None:
    from pubdef_core.papers.targets import NAMES, Papers
    from pubdef_core.plan.results import naming, plan_file, results
    from pubdef_core.study.loading import find_study

    file, targets = find_study(args.study, Path.cwd()), args.targets or ["all"]
    plan = plan_file(file)
    planned = results(plan)
    scorings = list(plan.scorings.values())  # Before the papers add theirs.
    with naming(file):
        unavailable, outline = Papers(plan).unavailable, plan.outline
    for target in targets:
        if target not in ("all", "report.html", *FOLDERS, *NAMES) and "/" not in target:
            raise PubDefError(
                f"'{target}' is neither a target nor an output. {suggest(target, ['all', *NAMES])}"
            )
    totals = estimate(file, [FOLDERS.get(path, path) for path in (target.rstrip("/") for target in targets)])
    sizes = ", ".join(f"{size:,} {split}" for split, size in outline.sizes.items() if size)
    print(f"{file.stem}: {' '.join(targets)}")
    print(f"Images of {'×'.join(map(str, outline.shape))} in {outline.classes} classes: {sizes}\n")
    minutes, how = ({}, "") if args.no_minutes else _minutes(plan_file(file), totals)
    print(f"{'stage':<22}{'jobs':>7}{'gradient passes':>18}{'disk':>10}" + f"{'minutes':>13}" * bool(minutes))
    for stage, total in totals.items():
        passes = _scaled(total.passes, ("", "thousand", "million", "billion", "trillion"))
        disk = _scaled(total.disk, ("B", "kB", "MB", "GB", "TB"))
        print(
            f"{stage:<22}{total.jobs:>7,}{passes:>18}{disk:>10}"
            + (f"{minutes[stage]:>13,.1f}" if minutes else "")
        )
    print("\nEstimates for a run from nothing. A pass is one image through one network, forward and back.")
    for note in filter(None, [how, RACED * bool(planned.shortlists)]):
        print(note)
    for name, path in planned.models.items():
        if plan.is_function(path):
            count = sum(round(3 * scoring.cost.passes) for scoring in scorings if scoring.model == path)
            most = "at most " * (plan.study.search == "race")
            print(f"The function of {name} is sent {most}{count:,} images in every run.")
    if others := [name for name in ("all", *NAMES) if name not in (*targets, *unavailable)]:
        print(f"Other targets, which docs/papers.md explains: {', '.join(others)}")
    if plan.missing:
        guessed = "The sizes are guesses, and a" if outline.missing else "A"
        print(f"\n{guessed} run cannot start yet: {' '.join(dict.fromkeys(plan.missing))}")
