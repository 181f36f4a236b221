"""Update rules: where the next gradient is taken, and how it moves the image."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pubdef_core.attacks.budget import Budget
from pubdef_core.attacks.transforms import normalise


class Sign:
    """PGD (Madry et al. 2018): x ← Π(x + α·sign g)."""

    def __init__(self, x: Tensor, budget: Budget, steps: int, step_size: float) -> None:
        self.x, self.budget, self.steps, self.step_size = x, budget, steps, step_size

    def lookahead(self) -> Tensor:
        return self.x

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient

    def step(self, gradient: Tensor, loss: Tensor) -> None:
        move = self.budget.steepest(self.direction(gradient))
        self.x = self.budget.project(torch.add(self.x, move, alpha=self.step_size))

    def result(self, loss_at: Callable[[Tensor], Tensor]) -> Tensor:
        return self.x


class Momentum(Sign):
    """M-PGD (Dong et al. 2018): m ← μm + N(g)."""

    def __init__(self, x: Tensor, budget: Budget, steps: int, step_size: float, decay: float = 1.0) -> None:
        super().__init__(x, budget, steps, step_size)
        self.decay = decay
        self.momentum = self.latest = torch.zeros_like(x)

    def direction(self, gradient: Tensor) -> Tensor:
        self.latest = normalise(gradient)
        self.momentum = torch.add(self.latest, self.momentum, alpha=self.decay)
        return self.momentum


class Nesterov(Momentum):
    """NI (Lin et al. 2020): the gradient is taken at x + αμm."""

    def lookahead(self) -> Tensor:
        return torch.add(self.x, self.momentum, alpha=self.step_size * self.decay)


class Pregradient(Momentum):
    """Wang et al. 2021: the gradient is taken at x + αμh, where h is the last normalised gradient."""

    def lookahead(self) -> Tensor:
        return torch.add(self.x, self.latest, alpha=self.step_size * self.decay)


def checkpoints(steps: int) -> dict[int, int]:
    """The iterates at which APGD reviews its step size, each with the length of the interval that it ends."""
    interval, shrink, shortest = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    found, at = {}, interval
    while at < steps:
        found[at] = interval
        interval = max(interval - shrink, shortest)
        at += interval
    return found


class Auto(Sign):
    """APGD (Croce and Hein 2020, Algorithm 1). It returns each image's iterate of highest loss."""

    def __init__(self, x: Tensor, budget: Budget, steps: int, step_size: float) -> None:
        super().__init__(x, budget, steps, step_size)
        self.checkpoints, self.iterate = checkpoints(steps), 0
        self.eta = x.new_full((len(x), 1, 1, 1), 2 * budget.epsilon)
        self.previous = self.best = self.best_gradient = x
        self.rises = torch.zeros_like(self.eta)
        self.halved = torch.zeros_like(self.eta, dtype=torch.bool)

    def _review(self, gradient: Tensor, loss: Tensor) -> Tensor:
        """Record the current iterate. At a checkpoint, send images that have stalled back to their best."""
        if self.iterate == 0:
            self.last_loss = self.best_loss = self.reviewed_loss = loss
            self.best_gradient = gradient
        better = loss > self.best_loss
        self.best, self.best_gradient = (
            self.x.where(better, self.best),
            gradient.where(better, self.best_gradient),
        )
        self.best_loss = loss.where(better, self.best_loss)
        self.rises, self.last_loss = self.rises + (loss > self.last_loss), loss
        if interval := self.checkpoints.get(self.iterate):
            stalled = ~self.halved & (self.best_loss <= self.reviewed_loss)
            self.halved = (self.rises <= 0.75 * interval) | stalled
            self.eta = self.eta.where(~self.halved, self.eta / 2)
            self.x, gradient = (
                self.best.where(self.halved, self.x),
                self.best_gradient.where(self.halved, gradient),
            )
            self.rises, self.reviewed_loss = torch.zeros_like(self.rises), self.best_loss
        return gradient

    def step(self, gradient: Tensor, loss: Tensor) -> None:
        gradient = self._review(gradient, loss.view(-1, 1, 1, 1))
        x = self.x
        u = self.budget.project(torch.addcmul(x, self.eta, self.budget.steepest(gradient)))
        self.x = self.budget.project(x + 0.75 * (u - x) + 0.25 * (x - self.previous)) if self.iterate else u
        self.previous, self.iterate = x, self.iterate + 1

    def result(self, loss_at: Callable[[Tensor], Tensor]) -> Tensor:
        return self.x.where(loss_at(self.x).view(-1, 1, 1, 1) > self.best_loss, self.best)


UPDATES: dict[str, Callable[[Tensor, Budget, int, float], Sign]] = {
    "sign": Sign,
    "momentum": Momentum,
    "half-momentum": partial(Momentum, decay=0.5),
    "short-momentum": partial(Momentum, decay=0.85),
    "nesterov": Nesterov,
    "pregradient": Pregradient,
    "auto": Auto,
}
