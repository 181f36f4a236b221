"""The `ablations` and `queries` sections, which size the targets for the paper's tables and figures."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from pubdef_core.defenses.settings import Copies
from pubdef_core.settings import Count, Name, PixelDistance, Section

Loss = Literal["random", "top-1", "top-2", "all", "dynamic-acc", "dynamic-loss"]
HardLabelAttack = Literal["hop-skip-jump", "geoda"]
Names = Annotated[list[Name], Field(min_length=1)]
Counts = Annotated[list[Count], Field(min_length=1)]


class Ablations(Section):
    defense: Name | None = None
    """The PubDef defense that is varied. By default `pubdef`, or else the first."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    """Keys of that defense to change in every variant, and in the model that they are compared with."""
    attacks: Names | None = None
    """What variants are scored on, from every public source. By default the paper's, among the study's."""

    losses: Annotated[list[Loss], Field(min_length=1)] = Field(default_factory=lambda: list(get_args(Loss)))
    """The rows of Table 10."""
    counts: Counts = Field(default_factory=lambda: [1, 2, 3])
    """Sources from each group, in Figure 4."""
    copies: Annotated[list[Copies], Field(min_length=1)] = Field(default_factory=lambda: [1, 8])
    """Numbers of stored copies to compare."""
    replacements: Count | None = None
    """How many other groups in turn fill the place of the one left out, in Figure 8. By default all."""
    repeats: Count = 3
    """Random selections of each kind, in Table 8."""
    group_repeats: Count = 2
    """Random selections for each number of groups, in Figures 9 and 10."""

    ensembles: Count = 3
    """Ensembles to attack from. The nth has the nth source of each group."""
    ensemble_attacks: Names | None = None
    """By default the paper's attacks, among the study's."""
    pca_images: Count = 3
    """Test images in Figure 15."""


class Queries(Section):
    defenses: Names | None = None
    """By default all."""
    images: Count = 1000
    """Test images to attack, from the start."""
    square: Counts = Field(default_factory=lambda: [100, 1000])
    """Square's budgets, in queries for each image."""
    noise: list[Annotated[PixelDistance, Field(gt=0)]] = Field(default_factory=lambda: [0.01, 0.02])
    """Deviations of the input noise that Table 3 sets against Square."""
    hard_label: list[HardLabelAttack] = Field(default_factory=lambda: list(get_args(HardLabelAttack)))
    """The attacks of Table 13."""
    hard_label_budget: Count = 1000
    """Their queries for each image."""
    in_grid: bool = False
    """Make the noise-free attacks part of the default run, as rows of the grid."""


class Variant(Section):
    """One model of an ablation, as the plan hands it to the report."""

    row: str
    """Repeats share a row."""
    predictions: Path
    sources: list[str] = Field(default_factory=list)
    groups: list[str] = Field(default_factory=list)
    """The group of each source that it is trained against."""
