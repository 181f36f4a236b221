"""The images that a threat model allows around a clean block. Every attack is held to its budget here."""

import math

import torch
from torch import Tensor

from pubdef_core.threats import ThreatModel

ROUNDING = 1e-3
"""In grey levels: more than float32 loses on a pixel, and far less than any real difference."""
BISECTIONS = 14


def uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.rand(like.shape, generator=generator, device=like.device)


def _lengths(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=(1, 2, 3), keepdim=True)


class Box:
    """The images within `epsilon` of `clean` in ℓ∞, cut back to the nearest whole grey levels."""

    def __init__(self, clean: Tensor, epsilon: float) -> None:
        self.clean = clean
        self.epsilon = epsilon
        self.per_pixel = epsilon
        lower = ((clean - epsilon) * 255 - ROUNDING).ceil_().clamp_(min=0).div_(255)
        upper = ((clean + epsilon) * 255 + ROUNDING).floor_().clamp_(max=255).div_(255)
        # An off-grid pixel may have no grey level within reach. It stays as it is.
        reachable = lower <= upper
        self.lower = lower.where(reachable, clean)
        self.upper = upper.where(reachable, clean)

    def start(self, generator: torch.Generator) -> Tensor:
        """A random image within the budget."""
        return self.project(self.clean + self.epsilon * (2 * uniform(self.clean, generator) - 1))

    def noise(self, generator: torch.Generator) -> Tensor:
        """A random image that uses the whole budget."""
        return self.upper.where(uniform(self.clean, generator) < 0.5, self.lower)

    def project(self, x: Tensor) -> Tensor:
        return torch.clamp(x, self.lower, self.upper)

    def steepest(self, direction: Tensor) -> Tensor:
        """The step of length 1 in this norm that goes furthest in `direction`."""
        return direction.sign()

    def quantise(self, x: Tensor) -> Tensor:
        """The 8-bit image that an attacker would send."""
        return self.project((x * 255).round_().div_(255))


class Ball:
    """The images within `epsilon` of `clean` in ℓ2. Its methods mean what `Box`'s do."""

    def __init__(self, clean: Tensor, epsilon: float) -> None:
        self.clean = clean
        self.epsilon = epsilon
        self.per_pixel = epsilon / math.sqrt(clean[0].numel())

    def _direction(self, generator: torch.Generator) -> Tensor:
        return self.steepest(torch.randn(self.clean.shape, generator=generator, device=self.clean.device))

    def start(self, generator: torch.Generator) -> Tensor:
        direction = self._direction(generator)
        length = self.epsilon * uniform(self.clean[:, :1, :1, :1], generator)
        return self.project(self.clean + length * direction)

    def noise(self, generator: torch.Generator) -> Tensor:
        return self.quantise(self.clean + self.epsilon * self._direction(generator))

    def project(self, x: Tensor) -> Tensor:
        return (self.clean + (x - self.clean).renorm(2, 0, self.epsilon)).clamp_(0, 1)

    def steepest(self, direction: Tensor) -> Tensor:
        return direction / _lengths(direction).clamp_min(1e-30)

    def quantise(self, x: Tensor) -> Tensor:
        """Round to 8 bits. That alters a change's length, so bisection finds a scale that preserves it."""
        delta = x - self.clean
        allowed = _lengths(delta).clamp_(max=self.epsilon) * (1 + 2e-6)
        best = self.clean
        low = torch.zeros_like(allowed)
        high = torch.full_like(allowed, 8.0)
        for _ in range(BISECTIONS):
            scale = (low + high) / 2
            rounded = ((self.clean + scale * delta) * 255).round_().clamp_(0, 255).div_(255)
            fits = _lengths(rounded - self.clean) <= allowed
            best = rounded.where(fits, best)
            low = scale.where(fits, low)
            high = high.where(fits, scale)
        return best


Budget = Box | Ball
_BUDGETS: dict[str, type[Budget]] = {"linf": Box, "l2": Ball}


def around(clean: Tensor, threat: ThreatModel, share: float = 1.0) -> Budget:
    """The budget around the `clean` images, with a `share` of the threat's epsilon."""
    return _BUDGETS[threat.norm](clean, threat.epsilon * share)
