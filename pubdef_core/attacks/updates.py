"""Update rules: where the next gradient is taken, and how it moves the image."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pubdef_core.attacks.budget import Budget
from pubdef_core.attacks.transforms import normalise


class Sign:
    """PGD (Madry et al. 2018): x ← Π(x + α·sign g). It is also the base of the other update rules."""

    def __init__(self, x: Tensor, budget: Budget, steps: int, step_size: float) -> None:
        self.x = x
        self.budget = budget
        self.steps = steps
        self.step_size = step_size

    def lookahead(self) -> Tensor:
        """The images at which the next gradient is taken."""
        return self.x

    def direction(self, gradient: Tensor) -> Tensor:
        """The direction to step in. Its length does not matter."""
        return gradient

    def step(self, gradient: Tensor, loss: Tensor) -> None:
        move = self.budget.steepest(self.direction(gradient))
        self.x = self.budget.project(torch.add(self.x, move, alpha=self.step_size))

    def result(self, loss_at: Callable[[Tensor], Tensor]) -> Tensor:
        """The attacked images, after the last step."""
        return self.x


class Momentum(Sign):
    """M-PGD (Dong et al. 2018): m ← μm + N(g)."""

    def __init__(self, x: Tensor, budget: Budget, steps: int, step_size: float, decay: float = 1.0) -> None:
        super().__init__(x, budget, steps, step_size)
        self.decay = decay
        self.momentum = torch.zeros_like(x)
        self.latest = self.momentum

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
    found = {}
    at = interval
    while at < steps:
        found[at] = interval
        interval = max(interval - shrink, shortest)
        at += interval
    return found


class Auto(Sign):
    """APGD (Croce and Hein 2020, Algorithm 1). It returns each image's iterate of highest loss."""

    def __init__(self, x: Tensor, budget: Budget, steps: int, step_size: float) -> None:
        super().__init__(x, budget, steps, step_size)
        self.checkpoints = checkpoints(steps)
        self.iterate = 0
        self.eta = x.new_full((len(x), 1, 1, 1), 2 * budget.epsilon)
        self.previous = x
        self.best = x
        self.rises = torch.zeros_like(self.eta)
        """How many steps have raised each image's loss since the last checkpoint."""
        self.halved = torch.zeros_like(self.eta, dtype=torch.bool)
        """Whether each image's step size was halved at the last checkpoint."""

    def _record(self, gradient: Tensor, loss: Tensor) -> None:
        """Keep each image's best iterate so far, and count the steps that raised its loss."""
        if self.iterate == 0:
            self.last_loss = loss
            self.best_loss = loss
            self.reviewed_loss = loss
            self.best_gradient = gradient
        better = loss > self.best_loss
        self.best = self.x.where(better, self.best)
        self.best_gradient = gradient.where(better, self.best_gradient)
        self.best_loss = loss.where(better, self.best_loss)
        self.rises = self.rises + (loss > self.last_loss)
        self.last_loss = loss

    def _review(self, interval: int) -> None:
        """Halve the step size of images that oscillate or have stalled, and send them back to their best."""
        stalled = ~self.halved & (self.best_loss <= self.reviewed_loss)
        self.halved = (self.rises <= 0.75 * interval) | stalled
        self.eta = self.eta.where(~self.halved, self.eta / 2)
        self.x = self.best.where(self.halved, self.x)
        self.rises = torch.zeros_like(self.rises)
        self.reviewed_loss = self.best_loss

    def step(self, gradient: Tensor, loss: Tensor) -> None:
        self._record(gradient, loss.view(-1, 1, 1, 1))
        if self.iterate in self.checkpoints:
            self._review(self.checkpoints[self.iterate])
            gradient = self.best_gradient.where(self.halved, gradient)
        x = self.x
        z = self.budget.project(torch.addcmul(x, self.eta, self.budget.steepest(gradient)))
        if self.iterate:
            z = self.budget.project(x + 0.75 * (z - x) + 0.25 * (x - self.previous))
        self.previous = x
        self.x = z
        self.iterate += 1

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
