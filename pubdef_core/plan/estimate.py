"""The work that some targets have before them. A search counts as for a model that holds up."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pubdef_core.plan.job import Job
from pubdef_core.plan.plan import Plan
from pubdef_core.plan.results import PAGE

JOB_PASSES = 100
"""What starting a job costs, about."""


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
