"""How much work is left before some targets are made. A search is counted for a model that never breaks."""

from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pubdef.plan.job import Job
from pubdef.plan.plan import Plan
from pubdef.plan.results import PAGE

JOB_PASSES = 100
"""About as many passes as starting a job takes."""
JOB_FILES = 10
"""About how many files every job leaves: its folder, stamps, settings, log, benchmark and lock."""


class Work(NamedTuple):
    output: Path
    job: Job


def work_left(plan: Plan, targets: Iterable[Path] = (PAGE,), folder: Path | None = None) -> list[Work]:
    """List the jobs that the targets need, apart from those whose outputs `folder` holds."""
    jobs = plan.needed_for(targets)
    return [Work(path, job) for path, job in jobs.items() if folder is None or not (folder / path).exists()]


def passes_left(plan: Plan, folder: Path, target: Path = PAGE) -> float:
    """Sum the passes of those jobs, with each job's start counted as `JOB_PASSES`."""
    return sum(job.cost.passes + JOB_PASSES for _, job in work_left(plan, [target], folder))


def _models_run(plan: Plan, job: Job) -> list[Path]:
    """List the models whose networks the job spends its passes in."""
    if job.script == "assemble":
        return list(job["models"])
    if job.script == "respond":
        return list(job["sources"].values())
    models = [path for path in job.reads if path in plan.checks]
    if job.script == "generate_attack":
        return models
    return models[:1]


def per_pass(plan: Plan, output: Path, of_network: Callable[[Path], float]) -> float:
    """Return the mean cost of one of a job's passes.

    `of_network` gives that cost for a ready-made model, or for one that is trained from scratch.
    """
    job = plan.jobs[output]
    if job.script == "fetch_model" or (job.script == "train" and not job["init"]):
        return of_network(output)
    return fmean(per_pass(plan, model, of_network) for model in _models_run(plan, job))
