"""Threat models: what an attacker may do to an image. `attacks.budget` projects and steps in them."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, Literal

import numpy as np

Norm = Literal["linf", "l2"]


def grey_levels(epsilon: float) -> int:
    """Count the whole 8-bit levels that fit in `epsilon`. The margin keeps a float32 8/255 at 8."""
    return math.floor(Fraction(float(epsilon)) * 255 + Fraction(1, 10_000))


def check_pixel_range(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"pixels lie in [0, 1], so {value:g} is out of range. For 8 grey levels write 8/255")
    return value


@dataclass(frozen=True)
class ThreatModel:
    """An attacker who may move an image by `epsilon` in ℓ2, with pixels in [0, 1]. Subclasses change that."""

    epsilon: float
    norm: ClassVar[str] = "l2"
    symbol: ClassVar[str] = "ℓ2"
    on_grid: ClassVar[bool] = True
    """Whether its images have 8 bits."""
    longest_step: ClassVar[float] = math.inf

    @property
    def radius(self) -> float:
        """How much of `epsilon` an image can use."""
        return self.epsilon

    @property
    def stored_as(self) -> type:
        """The type that holds any pixel's change, in grey levels."""
        return np.int8 if self.epsilon < 0.5 else np.int16

    def check(self) -> None:
        if self.epsilon and not grey_levels(self.epsilon):
            problem = f"{self.epsilon:g} is less than one grey level, so no pixel could move"
            raise ValueError(f"{problem}. The least is 1/255")

    def check_step(self, size: float) -> None:
        """Raise a ValueError if a step is so long that it must be a mistake."""

    def measure(self, delta: np.ndarray) -> np.ndarray:
        """Return each image's distance, given its (image, ...) changes in grey levels."""
        return np.array([np.linalg.norm(change.astype(np.float64)) for change in delta]) / 255

    def exceeded_by(self, delta: np.ndarray) -> np.ndarray:
        return self.measure(delta) > self.radius * (1 + 1e-5)

    def contains(self, other: "ThreatModel") -> bool:
        return other.norm == self.norm and other.radius <= self.radius

    def scale(self, pixels: int) -> float:
        """The ratio of a budget in this norm to a like one in ℓ∞. On CIFAR it turns 8/255 into 0.5."""
        return math.sqrt(pixels) / 3.5

    def in_norm(self, norm: Norm | None, pixels: int) -> "ThreatModel":
        """Convert to the budget that the field takes to be as large in another norm. None keeps this one."""
        if norm in (None, self.norm):
            return self
        return THREATS[norm](self.epsilon * THREATS[norm](0).scale(pixels) / self.scale(pixels))

    def __str__(self) -> str:
        return f"{self.epsilon:g}"

    @property
    def meaning(self) -> str:
        return f"an image moves by at most {self} in ℓ2, with pixels from 0 to 1"


class Linf(ThreatModel):
    """An attacker who may move each pixel by `epsilon`."""

    norm = "linf"
    symbol = "ℓ∞"
    longest_step = 1.0

    @property
    def radius(self) -> float:
        return grey_levels(self.epsilon) / 255

    def check(self) -> None:
        check_pixel_range(self.epsilon)
        super().check()

    def check_step(self, size: float) -> None:
        check_pixel_range(size)

    def measure(self, delta: np.ndarray) -> np.ndarray:
        return np.array([max(-float(change.min()), float(change.max())) for change in delta]) / 255

    def scale(self, pixels: int) -> float:
        return 1.0

    def __str__(self) -> str:
        if math.isclose(self.epsilon, self.radius, abs_tol=1e-6):
            return f"{grey_levels(self.epsilon)}/255"
        return super().__str__()

    @property
    def meaning(self) -> str:
        levels = grey_levels(self.epsilon)
        return f"no pixel moves more than {levels} grey level{'s' * (levels != 1)} of 255"


class Unbounded(ThreatModel):
    """The threat of a minimum-norm attack, which goes as far as it must and may stop between grey levels."""

    norm = "none"
    on_grid = False

    @property
    def stored_as(self) -> type:
        return np.float32

    def check(self) -> None:
        pass

    def __str__(self) -> str:
        return "no bound"


THREATS: dict[str | None, type[ThreatModel]] = {None: Linf, "linf": Linf, "l2": ThreatModel}
UNBOUNDED = Unbounded(math.inf)
