"""The keys of `tables/verdict.json`. Accuracies and shares are in percent."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NotRequired, TypedDict

Shares = dict[str, float]
"""The shares of the images that are `right`, `refused` and `wrong`."""

ClassRow = TypedDict("ClassRow", {"class": str, "n": int, "clean": float, "worst": float | None})
"""One class's accuracy, clean and under the model's worst transfer cell."""


class AbstentionFigures(TypedDict):
    """How a model refuses, and how often."""

    answer: str | None
    below: float | None
    clean: Shares
    attacked: Shares | None
    """In the transfer cell with the most wrong answers, which `source` and `attack` name."""
    white_box: Shares | None
    source: str | None
    attack: str | None
    refused_classes: list[str]


class ModelRecord(TypedDict):
    """What a model's owner calls it, and the hash of the weights that were scored."""

    name: str
    sha256: str


class Figures(TypedDict):
    """A defense's figures from the table `summary`. One that was not measured is None."""

    clean: float
    worst: float | None
    worst_source: str | None
    worst_attack: str | None
    worst_ci_low: float | None
    worst_ci_high: float | None
    twin_worst: float | None
    per_image_worst: float | None
    white_box: float | None
    paper_worst: float | None
    n: int
    balanced: float
    balanced_worst: float | None
    balanced_ci_low: float | None


class DefenseRow(Figures):
    """All that the verdict says of one defense."""

    model: ModelRecord | None
    weakest_classes: list[ClassRow]
    doubts: list[str]
    abstention: NotRequired[AbstentionFigures]
    trusted: bool
    shortfall: str | None
    """Why its worst case does not clear the threshold."""
    passed: bool | None
    """None if there is no threshold, and so is `reason`."""
    reason: str | None


class Difference(TypedDict):
    """One model's accuracy less another's, and the images that only the other gets right."""

    difference: float
    ci_low: float
    ci_high: float
    clear: bool
    newly_failing: list[str] | list[int]


class Change(TypedDict):
    """One of a user's models against another."""

    defense: str
    compared_with: str
    clean: NotRequired[Difference]
    worst: NotRequired[Difference]


class DataRecord(TypedDict):
    name: str | None
    images: int
    sha256: str | None


class Verdict(TypedDict):
    defenses: dict[str, DefenseRow]
    summary: list[str]
    changes: list[Change]
    provisional: bool
    trusted: bool
    fail_below: float | None
    judged: list[str]
    """The defenses that `trusted`, `passed` and `reasons` are about."""
    passed: bool | None
    reasons: list[str]
    warnings: list[str]
    advice: str
    data: DataRecord
    epsilon: float
    norm: str
    date: str
    version: str


class WorstCase(NamedTuple):
    """The figures that a defense has only if it has met a transfer attack."""

    accuracy: float
    source: str
    attack: str
    ci_low: float
    ci_high: float
    balanced: float
    balanced_ci_low: float


def worst_case(row: Figures) -> WorstCase | None:
    """Gather a row's worst case. Return None if it has none."""
    if row["worst"] is None:
        return None
    known: Mapping[str, Any] = row  # With `worst`, the others are there too.
    return WorstCase(
        accuracy=known["worst"],
        source=known["worst_source"],
        attack=known["worst_attack"],
        ci_low=known["worst_ci_low"],
        ci_high=known["worst_ci_high"],
        balanced=known["balanced_worst"],
        balanced_ci_low=known["balanced_ci_low"],
    )
