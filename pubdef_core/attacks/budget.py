"""The budget: the one place that says which images an attack may produce."""

from typing import Protocol

import torch
from torch import Tensor

ROUNDING = 1e-3
"""In grey levels: more than float32 loses on a pixel, and far less than any real difference."""


class Budget(Protocol):
    epsilon: float

    def start(self, generator: torch.Generator) -> Tensor: ...
    def project(self, x: Tensor) -> Tensor: ...
    def steepest(self, direction: Tensor) -> Tensor: ...


def uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.rand(like.shape, generator=generator, device=like.device)


class Box:
    """The images within `epsilon` of `clean` in ℓ∞, cut back to the nearest whole grey levels."""

    def __init__(self, clean: Tensor, epsilon: float) -> None:
        self.clean, self.epsilon = clean, epsilon
        lower = ((clean - epsilon) * 255 - ROUNDING).ceil_().clamp_(min=0).div_(255)
        upper = ((clean + epsilon) * 255 + ROUNDING).floor_().clamp_(max=255).div_(255)
        # An off-grid pixel may have no grey level within reach. It stays as it is.
        reachable = lower <= upper
        self.lower, self.upper = lower.where(reachable, clean), upper.where(reachable, clean)

    def start(self, generator: torch.Generator) -> Tensor:
        return self.project(self.clean + self.epsilon * (2 * uniform(self.clean, generator) - 1))

    def project(self, x: Tensor) -> Tensor:
        return torch.clamp(x, self.lower, self.upper)

    def steepest(self, direction: Tensor) -> Tensor:
        return direction.sign()

    def quantise(self, x: Tensor) -> Tensor:
        """The 8-bit image that an attacker would send."""
        return self.project((x * 255).round_().div_(255))


class Ball:
    """The images within `epsilon` of `clean` in ℓ2. Only adversarial training uses it."""

    def __init__(self, clean: Tensor, epsilon: float) -> None:
        self.clean, self.epsilon = clean, epsilon

    def start(self, generator: torch.Generator) -> Tensor:
        direction = self.steepest(
            torch.randn(self.clean.shape, generator=generator, device=self.clean.device)
        )
        return self.project(
            self.clean + self.epsilon * uniform(self.clean[:, :1, :1, :1], generator) * direction
        )

    def project(self, x: Tensor) -> Tensor:
        return (self.clean + (x - self.clean).renorm(2, 0, self.epsilon)).clamp_(0, 1)

    def steepest(self, direction: Tensor) -> Tensor:
        return direction / torch.linalg.vector_norm(direction, dim=(1, 2, 3), keepdim=True).clamp_min(1e-30)
