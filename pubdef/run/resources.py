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
WRITTEN_BYTES_PER_MINUTE = 2e8
START_MINUTES = 20


class Resources:
    """Turns a job's cost into the threads, GPUs, memory and time that its rule asks for."""

    def __init__(self, plan: Plan, device: str, settings: Settings) -> None:
        self.plan = plan
        self.device = device
        self.settings = settings
        self.has_gpu = device == "cuda" or (device != "cpu" and has_driver())
        self.has_small_images = is_small(plan.dataset.shape)
        costs = [job.cost for job in plan.jobs.values() if job.script not in ("score", "query")]
        has_heavy_job = any(map(self._is_heavy, costs))
        self.light = self.has_small_images and not plan.made_by("fetch_model") and not has_heavy_job
        """Whether the study has only small images and short jobs, and no ready-made model of unknown size."""

    def _is_heavy(self, cost: Cost) -> bool:
        return cost.passes * cost.network_size * self.plan.pixels > HEAVY_JOB

    def device_for(self, cost: Cost) -> str:
        """Return the device of a job. One that asks for no GPU must neither take one nor insist on one."""
        if cost.devices:
            return self.device
        return "cpu"

    def threads(self, cost: Cost) -> int:
        """Count a job's threads: one for each process, or several if it can keep them busy."""
        processes = max(1, cost.devices)
        runs_network = cost.devices or cost.passes
        # A rung of a search may be one short job, and on large images even that keeps its threads busy.
        is_large_search = runs_network and self.plan.search and not self.has_small_images
        if not (self._is_heavy(cost) or is_large_search):
            return processes
        if self.has_gpu and cost.devices:
            return 2 * processes
        return 4 * processes

    def _megabytes_per_process(self) -> int:
        if self.light:
            return 3_000
        if self.has_small_images:
            return 12_000
        return 24_000

    def asked(self, cost: Cost, attempt: int) -> dict[str, int | str | None]:
        """Return a job's resources. Each retry asks for more memory and twice the time.

        A local run ignores `gpu`, and Snakemake leaves out a resource that is None.
        """
        processes = max(1, cost.devices)
        if self.device_for(cost) == "cpu":
            gpus = 0
            speed = CPU_PASSES_PER_MINUTE * self.threads(cost)
            partition = self.settings.cpu_partition
        else:
            gpus = cost.devices
            speed = GPU_PASSES_PER_MINUTE * processes
            partition = self.settings.gpu_partition
        minutes = START_MINUTES + cost.passes / speed
        minutes += cost.disk / WRITTEN_BYTES_PER_MINUTE
        minutes += cost.read / READ_BYTES_PER_MINUTE
        asked: dict[str, int | str | None] = {
            "gpu": gpus,
            "nodes": 1,
            "mem_mb": self._megabytes_per_process() * processes * (attempt + 1) // 2,
            "runtime": min(self.settings.max_runtime, math.ceil(minutes) * 2 ** (attempt - 1)),
            "passes": round(cost.passes),
        }
        # A rule's own value, even None, would take the place of one from --default-resources.
        if self.settings.gpu_partition or self.settings.cpu_partition:
            asked["slurm_partition"] = partition
        return asked
