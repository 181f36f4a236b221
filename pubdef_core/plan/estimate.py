"""The work that some targets have before them, with a race counted as it usually goes."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pubdef_core.plan.job import Job
from pubdef_core.plan.plan import Plan
from pubdef_core.plan.results import PAGE

GOING_ON = 0.6
"""Of the cells that a rung may let through for one target, the share that usually gets through."""
JOB_PASSES = 100
"""What starting a job costs, about."""


class Work(NamedTuple):
    output: Path
    job: Job
    chance: float
    """That it runs. Below 1 for a raced cell."""


def work_left(plan: Plan, targets: Iterable[Path] = (PAGE,), folder: Path | None = None) -> list[Work]:
    """The jobs whose outputs `folder` lacks."""
    jobs, chances = plan.needed_for(targets), dict[Path, float]()
    absent = {path for path in jobs if folder is None or not (folder / path).exists()}
    for job in jobs.values():
        if shortlist := job.extras.get("shortlist"):
            raced = {cell.store for cell in job["cells"] if cell.raced}
            going_on = min(len(raced), GOING_ON * plan.kept[shortlist] * len(plan.study.defenses))
            for store in raced & absent:
                chance = max(0, going_on - len(raced - absent)) / len(raced & absent)
                chances |= dict.fromkeys([store, *jobs[store]["shards"]], chance)
    return [Work(path, job, chances.get(path, 1)) for path, job in jobs.items() if path in absent]


def passes_left(plan: Plan, folder: Path) -> float:
    """Escalation aside, and with each job's start counted as `JOB_PASSES`."""
    return sum(chance * (job.cost.passes + JOB_PASSES) for _, job, chance in work_left(plan, folder=folder))
