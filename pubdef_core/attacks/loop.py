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

    def _fill_batch(self, x: Tensor, rows: slice, gradient: Tensor, loss: Tensor) -> None:
        """Compute these `rows` of `gradient` and `loss`."""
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
        """Return the objective's gradient at `x`, and its value for each image."""
        gradient = torch.empty_like(x)
        loss = x.new_empty(len(x))
        self.batcher.map(lambda rows: self._fill_batch(x, rows, gradient, loss), len(x), self.copies)
        return gradient.nan_to_num_(0.0, 1e30, -1e30), loss

    @torch.no_grad()
    def loss(self, x: Tensor) -> Tensor:
        def of_batch(rows: slice) -> Tensor:
            return self.objective(self._views(x[rows], rows), rows)

        return torch.cat(self.batcher.map(of_batch, len(x), self.copies))

    def _note_movement(self, gradient: Tensor) -> None:
        moved = gradient.flatten(1).abs().amax(1) > 0
        if self.moved is not None:
            moved |= self.moved
        self.moved = moved

    def run(self, update: Sign) -> Tensor:
        """Take all the steps of the update rule, and return its attacked images."""
        for step in range(update.steps):
            if self.before_step:
                self.before_step(step)
            for transform in self.transforms:
                transform.draw()
            gradient, loss = self.gradient(update.lookahead())
            if step in (0, update.steps - 1):
                self._note_movement(gradient)
            if self.gradient_filter:
                gradient = self.gradient_filter(gradient)
            update.step(gradient, loss)
        return update.result(self.loss)
