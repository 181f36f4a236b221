"""What a job asks for. The plan does not know a network's size, so these are generous guesses."""

import math

from pubdef.plan.job import Cost
from pubdef.plan.plan import Plan
from pubdef.run.gpus import has_driver
from pubdef.run.settings import Settings
from pubdef_core.data.layout import is_small

HEAVY_JOB = 2.5e9
"""Passes times values in an image. Below it, several jobs side by side use cores better than threads do."""
GPU_PASSES_PER_MINUTE = 60_000
CPU_PASSES_PER_MINUTE = 1_500
READ_BYTES_PER_MINUTE = 1e9
"""A slow shared disk, and one core to decompress."""
START_MINUTES = 20


class Resources:
    """A retry asks for more memory and twice the time."""

    def __init__(self, plan: Plan, device: str, settings: Settings) -> None:
        self.plan = plan
        self.device = device
        self.settings = settings
        self.has_gpu = device == "cuda" or (device != "cpu" and has_driver())
        heavy = any(
            self._is_heavy(job.cost) for job in plan.jobs.values() if job.script not in ("score", "query")
        )
        self.light = is_small(plan.dataset.shape) and not plan.made_by("fetch_model") and not heavy
        """Whether the study has only small images and short jobs, and no ready-made model of unknown size."""

    def _is_heavy(self, cost: Cost) -> bool:
        return cost.passes * cost.network_size * self.plan.pixels > HEAVY_JOB

    def device_for(self, cost: Cost) -> str:
        """A job that is given no GPU must not take one, or miss it."""
        return self.device if cost.devices else "cpu"

    def threads(self, cost: Cost) -> int:
        """A rung of a search may be one short job, and on large images even that keeps its threads busy."""
        runs_network = cost.devices or cost.passes
        on_large_images = runs_network and self.plan.search and not is_small(self.plan.dataset.shape)
        each = 1
        if self._is_heavy(cost) or on_large_images:
            each = 2 if self.has_gpu and cost.devices else 4
        return max(1, cost.devices) * each

    def asked(self, cost: Cost, attempt: int) -> dict[str, int | str | None]:
        """Of a cluster. A local run ignores `gpu`, and Snakemake leaves out a resource that is None."""
        processes = max(1, cost.devices)
        memory = 3_000 if self.light else 12_000 if is_small(self.plan.dataset.shape) else 24_000
        if self.device_for(cost) == "cpu":
            gpus = 0
            speed = CPU_PASSES_PER_MINUTE * self.threads(cost)
            partition = self.settings.cpu_partition
        else:
            gpus = cost.devices
            speed = GPU_PASSES_PER_MINUTE * processes
            partition = self.settings.gpu_partition
        # Writing counts too: reading a large data set into a store is all that its job does.
        minutes = START_MINUTES + cost.passes / speed + cost.disk / 2e8 + cost.read / READ_BYTES_PER_MINUTE
        asked: dict[str, int | str | None] = {
            "gpu": gpus,
            "nodes": 1,
            "mem_mb": memory * processes * (attempt + 1) // 2,
            "runtime": min(self.settings.max_runtime, math.ceil(minutes) * 2 ** (attempt - 1)),
            "passes": round(cost.passes),
        }
        # A rule's own value, even None, would take the place of one from --default-resources.
        if self.settings.gpu_partition or self.settings.cpu_partition:
            asked["slurm_partition"] = partition
        return asked
