"""How long a pass takes on this machine, from a short run of each network's architecture."""

import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean

import torch

from pubdef_core.devices import reduced_dtype
from pubdef_core.models.architectures import build_architecture
from pubdef_core.models.frozen import Frozen
from pubdef_core.plan.definitions import Assembly, Choice, Download, Fitting, Training, TunedTwin
from pubdef_core.plan.plan import Plan

SECONDS = 0.2
UNKNOWN = "timm/resnet18"
"""Stands in for a network that cannot be built without its files."""
TRAINING = 2.0
"""A pass that also updates the weights, against one on the folded copy."""


class Timing:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device, self.guessed = plan, device, False
        self._measured = cache(self._measure)

    def _measure(self, architecture: str, size: tuple[int, int] | None) -> float:
        channels, height, width = self.plan.outline.shape
        shape = (channels, *(size or (height, width)))
        x = torch.rand(1, *shape, device=self.device)
        network = build_architecture(architecture, shape, self.plan.outline.classes)
        model = Frozen(network, x, reduced_dtype(self.device, self.plan.study.precision))
        batch, times = x.repeat(min(model.batcher.size, 256), 1, 1, 1).requires_grad_(), [0.0]
        while sum(times) < SECONDS:
            start = time.perf_counter()
            torch.autograd.grad(model(batch).sum(), batch)[0].cpu()
            times.append(time.perf_counter() - start)
        return min(times[1:]) / len(batch)

    def _seconds(self, path: Path) -> float:
        model = self.plan.models[path]
        if isinstance(model, Download):
            spec = model.spec
            published = spec.timm and not spec.adapt and not spec.input_size
            if name := spec.architecture or (spec.timm and f"timm/{spec.timm.partition('.')[0]}"):
                with suppress(Exception):  # Such as a repository's name, which is no architecture.
                    return self._measured(name, (224, 224) if published else spec.input_size)
            self.guessed = True
            return self._measured(UNKNOWN, spec.input_size)
        if isinstance(model, Training):
            course = model.course
            return (
                self._seconds(course.init[0])
                if course.init
                else self._measured(course.recipe.architecture, None)
            )
        if isinstance(model, Assembly):
            return fmean(map(self._seconds, model.models))
        if isinstance(model, Fitting | TunedTwin):
            return self._seconds(model.backbone if isinstance(model, Fitting) else model.original)
        return self._seconds(model.candidates[0][1] if isinstance(model, Choice) else model.model)

    def per_pass(self) -> dict[str, float]:
        """For each stage, the mean seconds of its passes on one core or GPU."""
        plan = self.plan
        trained = [(p, m.cost.passes) for p, m in plan.models.items() if isinstance(m, Training | TunedTwin)]
        work = {
            "training": trained,
            "attacks": [(store.model, store.cost.passes * store.pieces) for store in plan.stores.values()],
            "scoring": [(scoring.model, scoring.cost.passes) for scoring in plan.scorings.values()],
        }
        means = {
            stage: fmean([self._seconds(model) for model, _ in jobs], [passes + 1 for _, passes in jobs])
            for stage, jobs in work.items()
            if jobs
        }
        return means | {"training": TRAINING * means.get("training", 0), "models": means["scoring"]}
