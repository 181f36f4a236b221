"""The optimiser and its learning rate."""

import math

import torch
from torch import nn

from pubdef_core.study.defenses import Training


def make_optimiser(model: nn.Module, recipe: Training) -> torch.optim.Optimizer:
    """Biases and the scales of normalisation layers are not decayed."""
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    fused = not parameters[0].is_meta
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(
            groups, recipe.rate, recipe.momentum, nesterov=recipe.nesterov, fused=fused, foreach=not fused
        )
    return (torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW)(
        groups, recipe.rate, fused=fused, foreach=not fused
    )


def learning_rate(recipe: Training, step: int, steps_per_epoch: int) -> float:
    steps = recipe.epochs * steps_per_epoch
    if recipe.schedule == "step":
        decay = 0.1 ** sum(step / steps >= milestone for milestone in recipe.milestones)
    elif recipe.schedule == "constant":
        decay = 1.0
    else:
        reached = step - step % steps_per_epoch if recipe.schedule == "epoch-cosine" else step
        decay = (1 + math.cos(math.pi * reached / steps)) / 2
    return recipe.rate * decay * min(1, (step + 1) / max(recipe.warmup * steps, 1))
