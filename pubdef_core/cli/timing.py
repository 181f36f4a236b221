"""How long a pass takes on this machine, from a short run of each network's architecture."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean

import torch

from pubdef_core.devices import gpu_problem, reduced_dtype
from pubdef_core.models.architectures import build_architecture
from pubdef_core.models.fetch import BACKBONE_SIDES
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.plan.estimate import Work
from pubdef_core.plan.job import Job
from pubdef_core.plan.plan import Plan

SECONDS = 0.2
START_SECONDS = 0.3
UNKNOWN = "timm/resnet18"
"""Stands in for a network that cannot be built without its files."""
TRAINING = 2.0
"""A pass that also updates the weights, against one on the folded copy."""


class Timing:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device, self.guessed = plan, device, False
        self._measured = cache(self._measure)

    def _measure(self, architecture: str, size: tuple[int, int]) -> float:
        shape = (channels := self.plan.dataset.shape[0], *size)
        x = torch.rand(1, *shape, device=self.device)
        if architecture.startswith("timm/"):
            import timm

            sized = {"pretrained_cfg_overlay": {"input_size": shape}}  # A transformer is built for one size.
            network = timm.create_model(architecture.removeprefix("timm/"), in_chans=channels, **sized)  # type: ignore[arg-type]
        else:
            network = build_architecture(architecture, shape, self.plan.dataset.classes)
        model = InferenceCopy(network, x, reduced_dtype(self.device, self.plan.study.precision))
        batch, times = (
            x.repeat(
                min(model.batcher.size, 256 if self.device.type == "cuda" else 32), 1, 1, 1
            ).requires_grad_(),
            [0.0],
        )
        while sum(times) < SECONDS or len(times) < 3:  # The first pass is slow.
            start = time.perf_counter()
            torch.autograd.grad(model(batch).sum(), batch)[0].cpu()
            times.append(time.perf_counter() - start)
        return min(times[1:]) / len(batch)

    def _seconds(self, path: Path) -> float:
        job, own, spec = self.plan.jobs[path], self.plan.dataset.shape[1:], self.plan.spec(path)
        if spec:
            published = spec.timm and not spec.adapt and not spec.is_private
            side = 224 if published else min(max(min(own), BACKBONE_SIDES[0]), BACKBONE_SIDES[1])
            size = spec.input_size or ((side, side) if published or spec.adapt else own)
            if name := spec.architecture or (spec.timm and f"timm/{spec.timm.partition('.')[0]}"):
                with suppress(Exception):  # Such as a repository's name, which is no architecture.
                    return self._measured(name, size)
            entry = self.plan.study.defenses.get(path.name) if path.parts[0] == "defenses" else None
            if ancestor := getattr(entry, "ancestor", None):
                return self._seconds(Path("models", ancestor))
            self.guessed = True
            return self._measured(UNKNOWN, size)
        if job.script == "train" and not job["init"]:
            return self._measured(job["config"].recipe.architecture, own)
        # Any other job runs the networks that it reads first.
        return fmean(
            map(self._seconds, job["models"] if job.script == "assemble" else self._networks(job)[:1])
        )

    def _networks(self, job: Job) -> list[Path]:
        return [path for path in job.reads if path in self.plan.checks]

    def minutes(self, work: Iterable[Work]) -> dict[str, float]:
        """Of each script, on one core or GPU."""
        found: dict[str, float] = defaultdict(float)
        for output, job in work:
            each = job.cost.passes and self._seconds(output) * (TRAINING if "train" in job.script else 1)
            found[job.script] += (START_SECONDS + each * job.cost.passes) / 60
        return found


def measure(plan: Plan, work: Iterable[Work]) -> tuple[dict[str, float], str]:
    """Each script's minutes on one core or GPU, and what they rest on."""
    on_gpu = plan.study.device != "cpu" and not gpu_problem()
    if plan.study.device == "cuda" and not on_gpu:
        return {}, "The study asks for a GPU. Run this where there is one to get minutes."
    torch.set_num_threads(1)
    minutes = (timing := Timing(plan, torch.device("cuda" if on_gpu else "cpu"))).minutes(work)
    how = f"Minutes are for one {'GPU' if on_gpu else 'core'} of this machine, from a short measurement."
    return minutes, how + (
        " A network that is known only from its files counts as a ResNet-18." if timing.guessed else ""
    )


def in_words(minutes: Mapping[str, float], cores: int) -> str:
    workers = cores if gpu_problem() else 1
    place = f"{cores} core(s)" if gpu_problem() else "one GPU"
    return f"This takes about {max(1, math.ceil(sum(minutes.values()) / workers))} minute(s) on {place}."
