"""How long passes take: on this machine, from a short run of each network, and on a GPU, from its size."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from pubdef.inputs.hubs.architecture import any_architecture
from pubdef.inputs.models.fetch import BACKBONE_SIDES
from pubdef.plan.estimate import Work, per_pass
from pubdef.plan.plan import Plan
from pubdef.study import catalogue
from pubdef_core.devices import gpu_problem, reduced_dtype
from pubdef_core.models.architectures.table import is_own
from pubdef_core.models.flops import count_gflop
from pubdef_core.models.inference import InferenceCopy

SECONDS = 0.2
START_SECONDS = 0.3
TRAINING = 2.0
"""A pass that also updates the weights, against one on the folded copy."""
TERAFLOPS = 50
"""NVIDIA reports 15,977 images a second for training a ResNet-50 on eight A100s, which is 49 on each."""
ATTACKING = ("generate_attack", "respond")
"""Their passes need no gradient of the weights, and so cost two forward passes in place of three."""


class Shaped(NamedTuple):
    architecture: str
    size: tuple[int, int]


UNKNOWN = "timm/resnet18"
"""Stands in for a network that cannot be built without its files."""
YARDSTICK = Shaped("timm/resnet50", (224, 224))
"""A network that is known by its count of operations is taken to do them as fast as this one."""


class Timing:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device, self.guessed = plan, device, False
        self._measured = cache(self._measure)
        self._counted = cache(self._count)

    def _shape(self, network: Shaped) -> tuple[int, int, int]:
        return (self.plan.dataset.shape[0], *network.size)

    def _build(self, network: Shaped) -> nn.Module:
        shape = self._shape(network)
        if not network.architecture.startswith("timm/"):
            return any_architecture(network.architecture, shape, self.plan.dataset.classes)
        import timm

        sized = {"input_size": shape}  # A transformer is built for one size.
        name = network.architecture.removeprefix("timm/")
        return timm.create_model(name, in_chans=shape[0], pretrained_cfg_overlay=sized)

    def _count(self, network: Shaped) -> float:
        device = "cpu" if is_own(network.architecture) else "meta"  # A user's code may need real values.
        return count_gflop(partial(self._build, network), self._shape(network), device)

    def _measure(self, shaped: Shaped) -> float:
        x = torch.rand(1, *self._shape(shaped), device=self.device)
        network = self._build(shaped)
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

    def _cost(self, path: Path, cost_of: Callable[[Shaped], float]) -> float:
        """Of one pass through a network that is ready-made, or trained from scratch."""
        own = self.plan.dataset.shape[1:]
        spec = self.plan.spec(path)
        if not spec:
            return cost_of(Shaped(self.plan.jobs[path]["config"].recipe.architecture, own))
        if gflop := catalogue.gflop(spec):
            return gflop * cost_of(YARDSTICK) / self._counted(YARDSTICK)

        published = spec.timm and not spec.adapt and not spec.is_private
        side = 224 if published else min(max(min(own), BACKBONE_SIDES[0]), BACKBONE_SIDES[1])
        size = spec.input_size or ((side, side) if published or spec.adapt else own)
        if name := spec.architecture or (spec.timm and f"timm/{spec.timm.partition('.')[0]}"):
            with suppress(Exception):  # Such as a repository's name, which is no architecture.
                return cost_of(Shaped(name, size))
        entry = self.plan.study.defenses.get(path.name) if path.parts[0] == "defenses" else None
        if ancestor := getattr(entry, "ancestor", None):
            return self._per_pass(Path("models", ancestor), cost_of)
        self.guessed = True
        return cost_of(Shaped(UNKNOWN, size))

    def _per_pass(self, output: Path, cost_of: Callable[[Shaped], float]) -> float:
        return per_pass(self.plan, output, partial(self._cost, cost_of=cost_of))

    def minutes(self, work: Iterable[Work]) -> dict[str, float]:
        """Of each script, on one core or GPU."""
        found: dict[str, float] = defaultdict(float)
        for output, job in work:
            each = job.cost.passes and self._per_pass(output, self._measured)
            each *= TRAINING if "train" in job.script else 1
            found[job.script] += (START_SECONDS + each * job.cost.passes) / 60
        return found

    def gpu_hours(self, work: Iterable[Work]) -> dict[str, float]:
        """Of each script, from its arithmetic alone. It runs no network."""
        found: dict[str, float] = defaultdict(float)
        for output, job in work:
            if job.cost.passes and job.cost.devices:
                forwards = job.cost.passes * (2 if job.script in ATTACKING else 3)
                gflop = forwards * self._per_pass(output, self._counted)
                found[job.script] += gflop / (1000 * TERAFLOPS) / 3600
        return found

    @property
    def caveat(self) -> str:
        return " A network that is known only from its files counts as a ResNet-18." if self.guessed else ""


def count_gpu_hours(plan: Plan, work: Iterable[Work]) -> tuple[dict[str, float], str]:
    """Each script's GPU-hours, and what they rest on."""
    timing = Timing(plan, torch.device("cpu"))
    hours = timing.gpu_hours(work)
    how = f"GPU-hours are each network's own arithmetic at {TERAFLOPS} TFLOP/s, which is about an A100's."
    return hours, how + timing.caveat


def measure(plan: Plan, work: Iterable[Work]) -> tuple[dict[str, float], str]:
    """Each script's minutes on one core or GPU, and what they rest on."""
    on_gpu = plan.study.device != "cpu" and not gpu_problem()
    if plan.study.device == "cuda" and not on_gpu:
        return {}, "The study asks for a GPU. Run this where there is one to get minutes."
    torch.set_num_threads(1)
    minutes = (timing := Timing(plan, torch.device("cuda" if on_gpu else "cpu"))).minutes(work)
    how = f"Minutes are for one {'GPU' if on_gpu else 'core'} of this machine, from a short measurement."
    return minutes, how + timing.caveat


def place() -> str:
    """What `measure` gives minutes for."""
    return "one core" if gpu_problem() else "one GPU"


def in_words(minutes: Mapping[str, float], cores: int) -> str:
    workers = cores if gpu_problem() else 1
    where = f"{cores} core(s)" if gpu_problem() else "one GPU"
    return f"This takes about {max(1, math.ceil(sum(minutes.values()) / workers))} minute(s) on {where}."
