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
from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan.estimate import Work, per_pass
from pubdef.plan.plan import Plan
from pubdef.study import catalogue
from pubdef_core.devices import gpu_problem, reduced_dtype
from pubdef_core.models.architectures.table import is_own
from pubdef_core.models.flops import count_gflop
from pubdef_core.models.inference import InferenceCopy

SECONDS = 0.2
"""How long each network is run to measure its speed."""
START_SECONDS = 0.3
"""What it takes to start a job."""
TRAINING = 2.0
"""How many times as long a pass takes in training as on the fast copy that is measured."""
TERAFLOPS = 50
"""NVIDIA reports 15,977 images a second for training a ResNet-50 on eight A100s, which is 49 on each."""
ATTACKING = ("generate_attack", "respond")
"""Their passes need no gradient of the weights, and so cost two forward passes in place of three."""


class Estimate(NamedTuple):
    by_script: dict[str, float]
    basis: str
    """A sentence on what the figures rest on."""


class Shaped(NamedTuple):
    """A network, and the height and width of its input."""

    architecture: str
    size: tuple[int, int]


UNKNOWN = "timm/resnet18"
"""A network that cannot be built without its files is timed as this one."""
YARDSTICK = Shaped("timm/resnet50", (224, 224))
"""A network that is known by its count of operations is taken to do them as fast as this one."""


class Timing:
    """Turns a plan's passes into time. Each network is measured or counted once."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan = plan
        self.device = device
        self.guessed = False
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
        """Count the GFLOP of one image's forward pass."""
        device = "cpu" if is_own(network.architecture) else "meta"  # A user's code may need real values.
        return count_gflop(partial(self._build, network), self._shape(network), device)

    def _measure(self, shaped: Shaped) -> float:
        """Measure the seconds of one image's pass, forward and back."""
        x = torch.rand(1, *self._shape(shaped), device=self.device)
        network = self._build(shaped)
        model = InferenceCopy(network, x, reduced_dtype(self.device, self.plan.study.precision))
        largest = 256 if self.device.type == "cuda" else 32
        batch = x.repeat(min(model.batcher.size, largest), 1, 1, 1).requires_grad_()
        times: list[float] = []
        while sum(times) < SECONDS or len(times) < 2:  # The first pass is slow.
            start = time.perf_counter()
            torch.autograd.grad(model(batch).sum(), batch)[0].cpu()
            times.append(time.perf_counter() - start)
        return min(times) / len(batch)

    def _input_size(self, spec: ModelSpec) -> tuple[int, int]:
        """Guess the size at which a ready-made model runs."""
        own = self.plan.dataset.shape[1:]
        if spec.input_size:
            return spec.input_size
        if spec.adapt:
            smallest, largest = BACKBONE_SIDES
            side = min(max(min(own), smallest), largest)
            return side, side
        if spec.timm and not spec.is_private:
            return 224, 224
        return own

    def _cost(self, path: Path, cost_of: Callable[[Shaped], float]) -> float:
        """Return the cost of one pass through a model that is ready-made, or trained from scratch."""
        spec = self.plan.spec(path)
        if not spec:
            architecture = self.plan.jobs[path]["config"].recipe.architecture
            return cost_of(Shaped(architecture, self.plan.dataset.shape[1:]))
        gflop = catalogue.gflop(spec)
        if gflop:
            return gflop * cost_of(YARDSTICK) / self._counted(YARDSTICK)

        size = self._input_size(spec)
        architecture = spec.architecture
        if spec.timm and not architecture:
            architecture = f"timm/{spec.timm.partition('.')[0]}"
        if architecture:
            with suppress(Exception):  # Such as a repository's name, which is no architecture.
                return cost_of(Shaped(architecture, size))
        ancestor = getattr(self.plan.study.defenses.get(path.name), "ancestor", None)
        if ancestor and path.parts[0] == "defenses":
            return self._per_pass(Path("models", ancestor), cost_of)
        self.guessed = True
        return cost_of(Shaped(UNKNOWN, size))

    def _per_pass(self, output: Path, cost_of: Callable[[Shaped], float]) -> float:
        return per_pass(self.plan, output, partial(self._cost, cost_of=cost_of))

    def minutes(self, work: Iterable[Work]) -> dict[str, float]:
        """Estimate each script's minutes on one core or GPU."""
        found: dict[str, float] = defaultdict(float)
        for output, job in work:
            seconds = 0.0
            if job.cost.passes:
                seconds = job.cost.passes * self._per_pass(output, self._measured)
            if "train" in job.script:
                seconds *= TRAINING
            found[job.script] += (START_SECONDS + seconds) / 60
        return found

    def gpu_hours(self, work: Iterable[Work]) -> dict[str, float]:
        """Estimate each script's GPU-hours from its arithmetic alone, without running a network."""
        found: dict[str, float] = defaultdict(float)
        for output, job in work:
            if job.cost.passes and job.cost.devices:
                forwards = job.cost.passes * (2 if job.script in ATTACKING else 3)
                gflop = forwards * self._per_pass(output, self._counted)
                found[job.script] += gflop / (1000 * TERAFLOPS) / 3600
        return found

    @property
    def caveat(self) -> str:
        if self.guessed:
            return " A network that is known only from its files counts as a ResNet-18."
        return ""


def count_gpu_hours(plan: Plan, work: Iterable[Work]) -> Estimate:
    """Estimate each script's GPU-hours."""
    timing = Timing(plan, torch.device("cpu"))
    hours = timing.gpu_hours(work)
    basis = f"GPU-hours are each network's own arithmetic at {TERAFLOPS} TFLOP/s, which is about an A100's."
    return Estimate(hours, basis + timing.caveat)


def measure(plan: Plan, work: Iterable[Work]) -> Estimate:
    """Estimate each script's minutes on one core or GPU of this machine."""
    on_gpu = _uses_gpu(plan)
    if plan.study.device == "cuda" and not on_gpu:
        return Estimate({}, "The study asks for a GPU. Run this where there is one to get minutes.")
    torch.set_num_threads(1)
    timing = Timing(plan, torch.device("cuda" if on_gpu else "cpu"))
    minutes = timing.minutes(work)
    basis = f"Minutes are for {place(plan)} of this machine, from a short measurement."
    return Estimate(minutes, basis + timing.caveat)


def _uses_gpu(plan: Plan) -> bool:
    return plan.study.device != "cpu" and not gpu_problem()


def place(plan: Plan) -> str:
    """Say what `measure` gives minutes for."""
    return "one GPU" if _uses_gpu(plan) else "one core"


def in_words(plan: Plan, minutes: Mapping[str, float], cores: int) -> str:
    """Say how long the whole run takes, on one GPU or on all the `cores`."""
    total = sum(minutes.values())
    where = "one GPU"
    if not _uses_gpu(plan):
        total /= cores
        where = f"{cores} core(s)"
    return f"This takes about {max(1, math.ceil(total))} minute(s) on {where}."
