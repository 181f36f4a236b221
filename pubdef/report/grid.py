"""Every cell's accuracy, and each defense's worst cases. Accuracies are in percent."""

import math
from collections.abc import Collection, Mapping
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pubdef_core.evaluation.predictions import OUTCOMES, Predictions, Scored

GRID_COLUMNS = ["defense", "source", "group", "attack", "threat", "accuracy", "ci_low", "ci_high", "n"]
"""The grid's first columns, which query attacks have too."""
_FURTHER_GRID_COLUMNS = ["in_paper", "trained_on", "target_hit", "clipped", "distance"]
SUMMARY_COLUMNS = [
    "defense",
    "clean",
    "worst",
    "worst_source",
    "worst_attack",
    "per_image_worst",
    "paper_worst",
    "white_box",
    "clean_ci_low",
    "clean_ci_high",
    "worst_ci_low",
    "worst_ci_high",
    "n",
    "twin_worst",
    "balanced",
    "balanced_worst",
    "balanced_ci_low",
]
WHITE_BOX_ATTACKS = ("white-box-pgd", "white-box-autoattack")
Z = NormalDist().inv_cdf(0.975)


def wilson(accuracy: float, n: int) -> tuple[float, float]:
    """Wilson's 95% interval, in percent. For a random model's expected accuracy it errs on the wide side."""
    if math.isnan(accuracy):
        return math.nan, math.nan
    p = accuracy / 100
    shrink = 1 + Z**2 / n
    centre = (p + Z**2 / (2 * n)) / shrink
    half = Z * math.sqrt(max(p * (1 - p), 0) / n + Z**2 / (4 * n**2)) / shrink
    # At 0% and 100%, rounding would leave that end of the interval just short of the accuracy.
    if p <= 0:
        return 0.0, 100 * (centre + half)
    if p >= 1:
        return 100 * (centre - half), 100.0
    return 100 * (centre - half), 100 * (centre + half)


def balanced(correct: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The mean of the classes' accuracies, and the lower end of its 95% interval.

    The classes' Wilson intervals are added in quadrature (Zou and Donner's MOVER), so a class of few images
    widens the interval. Where all are of one size, the figure and its interval are the plain ones.
    """
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    accuracies = 100 * np.bincount(classes, correct) / sizes
    mean = round(float(accuracies.mean()), 10)
    if sizes.min() == sizes.max():
        return mean, wilson(mean, len(labels))[0]
    margins = [accuracy - wilson(accuracy, size)[0] for accuracy, size in zip(accuracies, sizes, strict=True)]
    return mean, mean - math.hypot(*margins) / len(sizes)


class Result(NamedTuple):
    """A cell's accuracy on the `n` images that it ran on."""

    cell: Scored
    accuracy: float
    n: int


def cell_results(scores: Predictions) -> list[Result]:
    """List every attacked cell: those that ran on all images, and then those that were stopped early.

    A white-box attack that found no gradient has measured nothing, so its accuracy is NaN.
    """
    found = []
    for number, cell in enumerate(scores.cells[1:], 1):
        accuracy = math.nan if cell.is_empty else scores.accuracy(number)
        found.append(Result(cell, accuracy, len(scores.labels)))
    return found + [Result(*early) for early in scores.stopped]


def grid_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """Tabulate the accuracy of each defense in each cell."""
    rows = []
    for defense, scores in predictions.items():
        for cell, accuracy, n in cell_results(scores):
            low, high = wilson(accuracy, n)
            rows.append(
                {
                    "defense": defense,
                    "source": cell.source,
                    "group": cell.group,
                    "attack": cell.attack,
                    "threat": cell.threat,
                    "accuracy": accuracy,
                    "ci_low": low,
                    "ci_high": high,
                    "n": n,
                    "in_paper": cell.in_paper,
                    "trained_on": (cell.source, cell.attack) in scores.against,
                    "target_hit": cell.target_hit,
                    "clipped": cell.clipped,
                    "distance": cell.distance,
                }
            )
    frame = pd.DataFrame(rows, columns=[*GRID_COLUMNS, *_FURTHER_GRID_COLUMNS])
    return frame.astype({"accuracy": float, "in_paper": bool, "trained_on": bool})


def own_white_box(scores: Predictions) -> int | None:
    """Find the cell in which the defense itself was attacked."""
    for number, cell in enumerate(scores.cells):
        if cell.attack in WHITE_BOX_ATTACKS and cell.threat == "white-box":
            return number
    return None


def source_cells(predictions: Mapping[str, Predictions]) -> dict[str, list[Scored]]:
    """List the attacks on each source, once each, for their figures on the source itself."""
    found: dict[str, dict[str, Scored]] = {}
    for scores in predictions.values():
        own = own_white_box(scores)
        cells = [cell for number, cell in enumerate(scores.cells) if number not in (0, own)]
        cells += [early.cell for early in scores.stopped]
        for cell in cells:
            if cell.source_accuracy is not None and cell.threat != "twin":
                by_attack = found.setdefault(cell.source, {})
                by_attack.setdefault(cell.attack, cell)
    return {source: list(by_attack.values()) for source, by_attack in found.items()}


def _white_box(scores: Predictions, unbounded: Collection[str]) -> float:
    """The lowest cell within ε in which the attacker held the weights, if the defense was attacked too."""
    if own_white_box(scores) is None:
        return math.nan
    accuracies = []
    for cell, accuracy, _ in cell_results(scores):
        if cell.threat == "white-box" and cell.attack not in unbounded and not cell.is_empty:
            accuracies.append(accuracy)
    return min(accuracies, default=math.nan)


def _paper_worst(scores: Predictions, paper_race: bool) -> float:
    """The lowest transfer cell among the paper's attacks, unless other cells may have raced it out."""
    if not paper_race and any(early.cell.in_paper for early in scores.stopped):
        return math.nan
    in_paper = [number for number in scores.transfer_cells() if scores.cells[number].in_paper]
    return min(map(scores.accuracy, in_paper), default=math.nan)


def _twin_worst(scores: Predictions, has_twin: bool) -> float:
    """The lowest cell of an attacker who has both the public models and a twin."""
    twin = [number for number, cell in enumerate(scores.cells) if cell.threat == "twin"]
    if not (twin or has_twin):
        return math.nan
    return min(map(scores.accuracy, twin + scores.transfer_cells()), default=math.nan)


def _worst_cases(scores: Predictions) -> dict[str, Any]:
    """The summary's columns that need a transfer cell."""
    worst = scores.worst_cell()
    if worst is None:
        return {"worst": math.nan}
    transfer = scores.transfer_cells()
    by_class = [balanced(scores.correct[number], scores.labels) for number in transfer]
    return {
        "worst": scores.accuracy(worst),
        "worst_source": scores.cells[worst].source,
        "worst_attack": scores.cells[worst].attack,
        "per_image_worst": round(100 * scores.correct[transfer].min(0).mean(), 10),
        "balanced_worst": min(accuracy for accuracy, _ in by_class),
        "balanced_ci_low": min(low for _, low in by_class),
    }


def _outcomes(scores: Predictions) -> dict[str, float]:
    """The summary's columns for a model that abstains, such as `clean_refused`."""
    columns: dict[str, float] = {}
    for side, cell in (("clean", 0), ("attacked", scores.most_wrong_cell())):
        if cell is not None:
            columns |= {f"{side}_{outcome}": share for outcome, share in scores.shares(cell).items()}
    return columns


def _summary(
    scores: Predictions, has_twin: bool, unbounded: Collection[str], paper_race: bool
) -> dict[str, Any]:
    """One defense's columns of the summary."""
    row = {
        "clean": scores.accuracy(0),
        "paper_worst": _paper_worst(scores, paper_race),
        "white_box": _white_box(scores, unbounded),
        "n": len(scores.labels),
        "balanced": balanced(scores.correct[0], scores.labels)[0],
        "twin_worst": _twin_worst(scores, has_twin),
        **_worst_cases(scores),
    }
    for figure in ("clean", "worst"):
        row[f"{figure}_ci_low"], row[f"{figure}_ci_high"] = wilson(row[figure], len(scores.labels))
    if scores.abstention:
        row |= _outcomes(scores)
    return row


def summary_frame(
    predictions: Mapping[str, Predictions],
    twins: Collection[str] = (),
    unbounded: Collection[str] = (),
    paper_race: bool | None = None,
) -> pd.DataFrame:
    """A row for each defense. The worst cases are over `transfer` cells, and missing where there are none.

    `per_image_worst` lets the attacker pick a cell for each image.
    `paper_worst` counts only the attacks of the paper. It needs all their cells whole, or a `paper_race`.
    `twins` are defenses that have one, though it may be among their transfer cells.
    `unbounded` are the attacks that are not held to ε.
    """
    rows = [
        {"defense": defense, **_summary(scores, defense in twins, unbounded, bool(paper_race))}
        for defense, scores in predictions.items()
    ]
    columns = list(SUMMARY_COLUMNS)
    if any(scores.abstention for scores in predictions.values()):
        columns += [f"{side}_{outcome}" for side in ("clean", "attacked") for outcome in OUTCOMES]
    return pd.DataFrame(rows, columns=columns)
