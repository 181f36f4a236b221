"""The `leaks` section: the experiments of Zhou et al., whose attacker holds part of a pool."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from pubdef_core.settings import Budget, Count, Name, NonNegative, PixelDistance, Positive, Section

Several = Annotated[int, Field(ge=2, strict=True)]
Distance = Annotated[PixelDistance, Field(gt=0)]


class Effort(Section):
    """How hard Carlini–Wagner tries. The defaults are its authors'."""

    steps: Count = 10_000
    """Of each search."""
    searches: Count = 9
    """For its constant."""
    step_size: Distance = 0.01
    """Fewer steps need a larger one."""


class Leaks(Section):
    pool: Name
    """A defense with `method: pool`."""
    retrained: Name | None = None
    """A second pool, for the Ensemble-AdTrain rows."""
    sizes: Annotated[list[Several], Field(min_length=1)] | None = None
    """The n of Random-Model-n, Ensemble-n and Random-Weight-n. By default the whole pool."""
    weight_noise: Positive = 0.01
    """The deviation in the Random-Weight rows."""
    repeats: Count | None = None
    """In repeat r the attacker holds member r. By default 10, or as many as the smallest pool has members."""
    images: Count = 1000
    """The first test images, the same in every repeat."""

    confidences: list[NonNegative] = Field(default_factory=lambda: [0.0, 5.0, 10.0, 20.0])
    """The columns of the ℓ2 tables."""
    cw: Effort = Effort()
    """The `steps`, `searches` and `step_size` of Carlini–Wagner."""
    epsilons: list[Annotated[Budget, Field(gt=0)]] | None = None
    """By default the study's."""
    pgd_steps: Count = 100
    """In the ℓ∞ tables."""

    ensemble_size: Several | None = None
    """Members in each sub-ensemble of §5."""
    noise_levels: list[Positive] = Field(default_factory=list)
    """Deviations of weight noise to try besides `weight_noise`, on clean images and on sub-ensembles."""

    @field_validator("sizes", "confidences", "epsilons", "noise_levels")
    @classmethod
    def _distinct(cls, values: list[Any] | None) -> list[Any] | None:
        """Sort the values, and refuse a repeat, since each names a row or a column."""
        if values and len({f"{value:g}" for value in values}) < len(values):
            raise ValueError("a value is listed twice")
        return values and sorted(values)

    @property
    def all_noise_levels(self) -> list[float]:
        return sorted({self.weight_noise, *self.noise_levels})
