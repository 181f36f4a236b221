"""The work that some targets have before them. A search counts as for a model that holds up."""

from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pubdef.plan.job import Job
from pubdef.plan.plan import Plan
from pubdef.plan.results import PAGE

JOB_PASSES = 100
"""What starting a job costs, about."""
JOB_FILES = 10
"""About how many every job leaves: its folder, stamps, settings, log, benchmark and lock."""


class Work(NamedTuple):
    output: Path
    job: Job


def work_left(plan: Plan, targets: Iterable[Path] = (PAGE,), folder: Path | None = None) -> list[Work]:
    """The jobs whose outputs `folder` lacks."""
    jobs = plan.needed_for(targets)
    return [Work(path, job) for path, job in jobs.items() if folder is None or not (folder / path).exists()]


def passes_left(plan: Plan, folder: Path, target: Path = PAGE) -> float:
    """With each job's start counted as `JOB_PASSES`."""
    return sum(job.cost.passes + JOB_PASSES for _, job in work_left(plan, [target], folder))


def _models_run(plan: Plan, job: Job) -> list[Path]:
    if job.script == "assemble":
        return list(job["models"])
    if job.script == "respond":
        return list(job["sources"].values())
    models = [path for path in job.reads if path in plan.checks]
    return models if job.script == "generate_attack" else models[:1]


def per_pass(plan: Plan, output: Path, of_network: Callable[[Path], float]) -> float:
    """The mean cost of a job's passes, given that of a ready-made network or of one trained from scratch."""
    job = plan.jobs[output]
    if job.script == "fetch_model" or (job.script == "train" and not job["init"]):
        return of_network(output)
    return fmean(per_pass(plan, model, of_network) for model in _models_run(plan, job))
