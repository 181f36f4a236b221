"""The one loop that runs every gradient attack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pubdef_core.attacks.objectives import Objective
from pubdef_core.attacks.transforms import Transform
from pubdef_core.attacks.updates import Sign
from pubdef_core.devices import Batcher


@dataclass
class GradientAscent:
    """Climbs an objective on a block of images. Nothing in a step waits for the device."""

    objective: Objective
    batcher: Batcher
    transforms: Sequence[Transform] = ()
    copies: int = 1
    """Views of each image that the transforms make."""
    gradient_filter: Callable[[Tensor], Tensor] | None = None
    before_step: Callable[[int], None] | None = None
    moved: Tensor | None = field(default=None, init=False)
    """Which images had a non-zero gradient at the first step or the last."""

    def _views(self, x: Tensor, rows: slice) -> Tensor:
        views = x[None]
        for transform in self.transforms:
            views = transform.apply(views, rows)
        return views

    def _batch(self, x: Tensor, rows: slice, gradient: Tensor, loss: Tensor) -> None:
        batch = x[rows].detach().requires_grad_()
        views = self._views(batch, rows)
        values = self.objective(views, rows)
        loss[rows] = values.detach()
        if not values.requires_grad:
            gradient[rows] = 0
            return
        gradient[rows], of_views = torch.autograd.grad(values.sum(), (batch, views))
        if self.transforms:
            self.transforms[-1].observe(of_views, rows)

    @torch.enable_grad()
    def gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        gradient, loss = torch.empty_like(x), x.new_empty(len(x))
        self.batcher.map(lambda rows: self._batch(x, rows, gradient, loss), len(x), self.copies)
        return gradient.nan_to_num_(0.0, 1e30, -1e30), loss

    @torch.no_grad()
    def loss(self, x: Tensor) -> Tensor:
        batches = self.batcher.map(lambda r: self.objective(self._views(x[r], r), r), len(x), self.copies)
        return torch.cat(batches)

    def run(self, update: Sign) -> Tensor:
        for step in range(update.steps):
            if self.before_step:
                self.before_step(step)
            for transform in self.transforms:
                transform.draw()
            gradient, loss = self.gradient(update.lookahead())
            if step in (0, update.steps - 1):
                moved = gradient.flatten(1).abs().amax(1) > 0
                self.moved = moved if self.moved is None else self.moved | moved
            update.step(self.gradient_filter(gradient) if self.gradient_filter else gradient, loss)
        return update.result(self.loss)
