"""What jobs are asked to make, as plain data that both the plan and the library read."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from pubdef_core.study.attacks import AttackSpec
from pubdef_core.study.base import Precision, Section
from pubdef_core.study.defenses import Recipe
from pubdef_core.study.threats import THREATS, ThreatModel

TRAINING_SPLITS = ("train", "public")


class Request(Section):
    """Everything that decides what a store of perturbations holds, apart from its model and its images."""

    attack: AttackSpec
    """Resolved."""
    source: str
    split: str
    seed: int
    precision: Precision = "auto"
    copies: int = 1
    limit: int | None = None
    """Attack only this many images, from the start."""
    crop: bool = False
    flip: bool = False

    @property
    def for_training(self) -> bool:
        return self.split in TRAINING_SPLITS

    def count(self, images: int) -> int:
        return min(images, self.limit or images)


class Stream(Section):
    """One stored attack that a defense trains on."""

    source: str
    attack: str
    weight: float
    store: Path
    check: Path | None = None
    """The same attack on validation images."""


class TrainingConfig(Section):
    """Everything that decides what one training job produces."""

    recipe: Recipe
    name: str
    """With the seed, it decides the random choices."""
    seed: int
    precision: Precision = "auto"
    epsilon: float | None = None
    norm: Literal["l2"] | None = None
    flip: bool = True
    check_flip: bool | None = None
    """Mirror only if the model that training starts from shows that labels survive it."""
    images: Path
    validation: Path
    validation_images: int
    init: list[Path] = Field(default_factory=list)
    """The model to start from, or one for each member."""
    streams: list[Stream] = Field(default_factory=list)
    fixed: dict[str, Path] = Field(default_factory=dict)
    """Sources that the loss itself runs."""

    @property
    def threat(self) -> ThreatModel:
        assert self.epsilon is not None, "This method trains without a budget."
        return THREATS[self.norm](self.epsilon)


class Cell(Section):
    """One column of scores: an attack's store, and what the study says of it."""

    source: str
    attack: str
    store: Path
    group: str = ""
    public: bool = True
    bounded: bool = True
    """Whether it stays within the study's epsilon."""
    in_paper: bool = False
    attacks_source: bool = False
    twin: bool | None = None
    """Whether the source is the scored model's twin."""
    check: Path | None = None
    """Of a stand-in, whose cells are dropped if it failed to learn."""
    published: bool | None = None
    """Whether anyone can have its weights, so that it counts even against a model with the same ones."""
    passes: int | None = None
    """In a search, the gradient passes that it has spent on each image."""
