"""A query attack's only access to the model. It counts the queries, and enforces their budget."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pubdef_core.errors import PubDefError

Model = Callable[[Tensor], Tensor]
"""[0, 1] NCHW floats in, logits out."""


@dataclass(frozen=True)
class QueryResult:
    """What a query attack found. Under noise, a fresh query may not repeat `fooled` and `distance`."""

    images: Tensor
    queries: Tensor
    """Spent on each image, the look at the clean image and the starting points included."""
    fooled: Tensor
    """Whether the model answered wrongly when it was asked about the returned image."""
    distance: Tensor | None = None
    """ℓ∞ size of a minimum-norm attack's result: 0 if the clean image was wrong, inf if none was found."""


class Oracle:
    """A model that answers at most `budget` queries about each of `images`.

    With `noise`, every query gets fresh N(0, noise²) on each pixel and is clipped to [0, 1]: the random
    noise defense of Qin et al. (2021). The attack draws from `generator` too, so one seed repeats both.
    """

    def __init__(
        self, model: Model, images: Tensor, *, budget: int, noise: float = 0.0, seed: int = 0
    ) -> None:
        if budget < 1:
            raise PubDefError(f"A query attack needs 1 query or more, not {budget}.")
        if noise < 0:
            raise PubDefError(f"The noise is a standard deviation, so it cannot be {noise}.")
        self._model = model
        self.budget = budget
        self.noise = noise
        self.spent = torch.zeros(len(images), dtype=torch.int64, device=images.device)
        self.generator = torch.Generator(images.device).manual_seed(seed)

    @property
    def remaining(self) -> Tensor:
        return self.budget - self.spent

    @torch.no_grad()
    def scores(self, points: Tensor, rows: Tensor) -> Tensor:
        """Logits for `points`. Each is charged to the image that `rows` names, which may repeat."""
        spent = self.spent.index_add(0, rows, torch.ones_like(rows))
        if (spent > self.budget).any():
            raise RuntimeError(f"An attack went beyond its budget of {self.budget} queries per image.")
        self.spent = spent
        if self.noise:
            points = points.add(self.normal(*points.shape), alpha=self.noise).clamp_(0, 1)
        return self._model(points)

    def decisions(self, points: Tensor, rows: Tensor) -> Tensor:
        """The predicted classes and nothing more."""
        return self.scores(points, rows).argmax(1)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.spent.device)

    def integers(self, below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, generator=self.generator, device=self.spent.device)
