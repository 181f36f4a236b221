"""What jobs are asked to make, as plain data that both the plan and the library read."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from pubdef.study.defenses import Recipe
from pubdef_core.defenses.settings import StoredAttack
from pubdef_core.settings import Precision, Section


class TrainingRequest(Section):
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
    stored_attacks: list[StoredAttack] = Field(
        default_factory=list, validation_alias="streams", serialization_alias="streams"
    )
    fixed: dict[str, Path] = Field(default_factory=dict)
    """Sources that the loss itself runs."""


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
    """The accuracy check of a source that is trained here. Its cells are dropped if it failed to learn."""
    published: bool | None = None
    """Whether anyone can have its weights, so that it counts even against a model with the same ones."""
    passes: int | None = None
    """In a search, the gradient passes that it has spent on each image."""

    @property
    def is_transfer(self) -> bool:
        """Whether it comes from public sources and keeps to the budget, and so can be a worst case."""
        return self.public and self.bounded
