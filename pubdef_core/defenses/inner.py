"""Attacks inside a training step, on weights that are still changing."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core import devices
from pubdef_core.attacks.budget import Budget, around
from pubdef_core.attacks.loop import GradientAscent
from pubdef_core.attacks.objectives import Aim, on_logits
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.attacks.updates import Sign
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import Batcher, to_float
from pubdef_core.models.predict import Predictor
from pubdef_core.settings import Precision
from pubdef_core.threats import ThreatModel

VALIDATION_IMAGES = 500


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """An attack's passes must not reach the batch norm statistics."""
    was_training = model.training
    fixed = [part for part in model.modules() if not part.training]
    model.eval()
    for part in model.modules():
        if isinstance(part, nn.RNNBase):  # cuDNN has a backward pass only in train mode.
            part.training = True
    try:
        yield
    finally:
        model.train(was_training)
        for part in fixed:
            part.training = False


def pgd(
    model: Callable[[Tensor], Tensor],
    budget: Budget,
    labels: Tensor,
    steps: int,
    generator: torch.Generator,
    *,
    stride: float = 1.25,
    batcher: Batcher | None = None,
    start: Tensor | None = None,
) -> Tensor:
    """From `start` or a random one, with steps that add up to `stride` times the budget."""
    objective = on_logits("cross-entropy", lambda x: model(x).float(), [Aim(labels)])
    if start is None:
        start = budget.start(generator)
    update = Sign(start, budget, steps, stride * budget.epsilon / steps)
    return GradientAscent(objective, batcher or Batcher(len(labels))).run(update)


def white_box_accuracy(
    model: nn.Module,
    predictor: Predictor,
    validation: ImageStore,
    threat: ThreatModel,
    limit: int,
    precision: Precision,
) -> float:
    """Under 10 steps of PGD on the first validation images, from the same start in every epoch."""
    limit = min(limit, VALIDATION_IMAGES)
    generator = devices.generator(predictor.device, 0)
    source = None
    hits = []
    for block in validation.blocks[: math.ceil(limit / validation.block_size)]:
        images = validation.read(block)[: limit - block * validation.block_size]
        labels = validation.labels[validation.rows(block)][: len(images)]
        x = to_float(images, predictor.device)
        source = source or Surrogate(model, x, precision)
        y = torch.from_numpy(labels).to(x.device)
        attacked = pgd(source, around(x, threat), y, 10, generator, stride=2.5, batcher=source.batcher)
        hits.append(predictor((attacked * 255).cpu().numpy())[-1] == labels)
    return float(100 * np.concatenate(hits).mean())
