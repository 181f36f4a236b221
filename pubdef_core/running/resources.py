"""What a job asks for. The plan does not know a network's size, so these are generous guesses."""

import math
from dataclasses import dataclass

from pubdef_core.data.layout import is_small
from pubdef_core.plan.builder import Plan
from pubdef_core.plan.jobs import Job

HEAVY_JOB = 2.5e9
"""Passes times values in an image. Below it, several jobs side by side use cores better than threads do."""
GPU_PASSES_PER_MINUTE = 60_000
CPU_PASSES_PER_MINUTE = 1_500
START_MINUTES = 20


@dataclass(frozen=True)
class Needs:
    threads: int
    gpu: int
    mem_mb: int
    runtime: int
    """Minutes."""


def is_heavy(plan: Plan, job: Job) -> bool:
    return job.cost.passes * plan.pixels > HEAVY_JOB


def is_light(plan: Plan) -> bool:
    """Whether a study has only small images and short jobs, and no ready-made model of unknown size."""
    jobs = plan.needed(plan.targets["all"])
    return is_small(plan.outline.shape) and not any(
        job.rule == "fetch_model" or is_heavy(plan, job) for job in jobs
    )


def needs(plan: Plan, job: Job, *, light: bool, on_gpu: bool, attempt: int, max_runtime: int) -> Needs:
    """A retry asks for more memory and twice the time, since those are what a cluster kills a job for."""
    processes = max(1, job.cost.gpus)
    threads = processes * ((2 if on_gpu else 4) if is_heavy(plan, job) else 1)
    memory = 3_000 if light else 12_000 if is_small(plan.outline.shape) else 24_000
    speed = GPU_PASSES_PER_MINUTE * processes if on_gpu else CPU_PASSES_PER_MINUTE * threads
    # Writing counts too: reading a large data set into a store is all that its job does.
    minutes = START_MINUTES + job.cost.passes / speed + job.cost.disk / 2e8
    return Needs(
        threads=threads,
        gpu=job.cost.gpus if on_gpu else 0,
        mem_mb=memory * processes * (attempt + 1) // 2,
        runtime=min(max_runtime, math.ceil(minutes) * 2 ** (attempt - 1)),
    )
