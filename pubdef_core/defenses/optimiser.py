"""The optimiser and its learning rate."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pubdef_core.defenses.settings import Training


def orthogonalise(matrix: Tensor) -> Tensor:
    """Three Newton–Schulz steps, which move every singular value towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(3):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """Jordan 2024. A filter keeps its norm, and moves by the rate's share of it along its orthogonalised
    momentum. Adam moves the other parameters.

    `torch.optim.Muon` takes no filters, and computes in bfloat16, which many processors only emulate.
    """

    MOMENTUM = 0.6
    ADAM_SHARE = 0.2
    """Of the rate."""

    def __init__(self, parameters: list[nn.Parameter], rate: float) -> None:
        super().__init__(parameters, {"lr": rate, "steps": 0})

    def _turn(self, weight: Tensor, gradient: Tensor, rate: float) -> None:
        momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
        nesterov = gradient + self.MOMENTUM * momentum.mul_(self.MOMENTUM).add_(gradient)
        update = orthogonalise(nesterov.flatten(1)).view(weight.shape)
        norm = weight.norm()
        weight -= update * (rate * norm / (update.norm() + 1e-12))
        weight *= norm / (weight.norm() + 1e-12)

    def _adam(self, weight: Tensor, gradient: Tensor, rate: float, steps: int) -> None:
        mean, square = (self.state[weight].setdefault(key, torch.zeros_like(weight)) for key in "mv")
        mean = mean.lerp_(gradient, 0.1) / (1 - 0.9**steps)
        square = square.lerp_(gradient.square(), 0.001) / (1 - 0.999**steps)
        weight -= rate * mean / (square.sqrt() + 1e-8)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        group["steps"] += 1
        for weight in (p for p in group["params"] if p.grad is not None):
            if weight.ndim == 4:
                self._turn(weight, weight.grad, group["lr"])
            else:
                self._adam(weight, weight.grad, self.ADAM_SHARE * group["lr"], group["steps"])


def make_optimiser(model: nn.Module, recipe: Training) -> torch.optim.Optimizer:
    """Biases and the scales of normalisation layers are not decayed."""
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    kernel: dict[str, Any] = {"fused": not parameters[0].is_meta, "foreach": parameters[0].is_meta}
    if recipe.optimizer == "muon":
        return Muon(parameters, recipe.rate)
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.rate, recipe.momentum, nesterov=recipe.nesterov, **kernel)
    if recipe.optimizer == "adam":
        return torch.optim.Adam(groups, recipe.rate, **kernel)
    return torch.optim.AdamW(groups, recipe.rate, **kernel)


def learning_rate(recipe: Training, step: int, steps_per_epoch: int) -> float:
    steps = recipe.epochs * steps_per_epoch
    if recipe.schedule == "step":
        decay = 0.1 ** sum(step / steps >= milestone for milestone in recipe.milestones)
    elif recipe.schedule == "constant":
        decay = 1.0
    elif recipe.schedule == "linear":
        decay = 1 - step / steps
    elif recipe.schedule == "epoch-cosine":
        decay = (1 + math.cos(math.pi * (step - step % steps_per_epoch) / steps)) / 2
    else:
        decay = (1 + math.cos(math.pi * step / steps)) / 2
    return recipe.rate * decay * min(1, (step + 1) / max(recipe.warmup * steps, 1))
