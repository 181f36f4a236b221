"""What a job asks for. The plan does not know a network's size, so these are generous guesses."""

import math

from pubdef_core.data.layout import is_small
from pubdef_core.plan.job import Cost
from pubdef_core.plan.plan import Plan
from pubdef_core.running.gpus import has_driver

HEAVY_JOB = 2.5e9
"""Passes times values in an image. Below it, several jobs side by side use cores better than threads do."""
GPU_PASSES_PER_MINUTE = 60_000
CPU_PASSES_PER_MINUTE = 1_500
START_MINUTES = 20


class Resources:
    """A retry asks for more memory and twice the time."""

    def __init__(self, plan: Plan, device: str, max_runtime: int) -> None:
        self.plan, self.max_runtime = plan, max_runtime
        self.on_gpu = device != "cpu"
        """Whether to ask a cluster for GPUs. A local run ignores that resource."""
        self.heavy_threads = 2 if device == "cuda" or (self.on_gpu and has_driver()) else 4
        heavy = any(
            self._is_heavy(job.cost) for job in plan.jobs.values() if job.script not in ("score", "query")
        )
        self.light = is_small(plan.dataset.shape) and not plan.made_by("fetch_model") and not heavy
        """Whether the study has only small images and short jobs, and no ready-made model of unknown size."""

    def _is_heavy(self, cost: Cost) -> bool:
        return cost.passes * cost.network_size * self.plan.pixels > HEAVY_JOB

    def threads(self, cost: Cost) -> int:
        """A rung of a search may be one short job, and on large images even that keeps its threads busy."""
        on_large_images = cost.devices and self.plan.search and not is_small(self.plan.dataset.shape)
        return max(1, cost.devices) * (self.heavy_threads if self._is_heavy(cost) or on_large_images else 1)

    def asked(self, cost: Cost, attempt: int) -> dict[str, int]:
        processes = max(1, cost.devices)
        memory = 3_000 if self.light else 12_000 if is_small(self.plan.dataset.shape) else 24_000
        speed = (
            GPU_PASSES_PER_MINUTE * processes if self.on_gpu else CPU_PASSES_PER_MINUTE * self.threads(cost)
        )
        # Writing counts too: reading a large data set into a store is all that its job does.
        minutes = START_MINUTES + cost.passes / speed + cost.disk / 2e8
        return {
            "gpu": cost.devices * self.on_gpu,
            "nodes": 1,
            "mem_mb": memory * processes * (attempt + 1) // 2,
            "runtime": min(self.max_runtime, math.ceil(minutes) * 2 ** (attempt - 1)),
            "passes": round(cost.passes),
        }
