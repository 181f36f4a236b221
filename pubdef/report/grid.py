"""Every cell's accuracy, and each defense's worst cases. Accuracies are in percent."""

import math
from collections.abc import Collection, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from pubdef_core.evaluation.predictions import OUTCOMES, Predictions, Scored

GRID_COLUMNS = ["defense", "source", "group", "attack", "threat", "accuracy", "ci_low", "ci_high", "n"]
SUMMARY_COLUMNS = ["defense", "clean", "worst", "worst_source", "worst_attack", "per_image_worst"]
_FURTHER = [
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
_GRID_FURTHER = ["in_paper", "trained_on", "target_hit", "clipped", "distance"]
WHITE_BOX_ATTACKS = ("white-box-pgd", "white-box-autoattack")
Z = NormalDist().inv_cdf(0.975)


def wilson(accuracy: float, n: int) -> tuple[float, float]:
    """Wilson's 95% interval, in percent. For a random model's expected accuracy it errs on the wide side."""
    if math.isnan(accuracy):
        return math.nan, math.nan
    p, shrink = accuracy / 100, 1 + Z**2 / n
    centre = (p + Z**2 / (2 * n)) / shrink
    half = Z * math.sqrt(max(p * (1 - p), 0) / n + Z**2 / (4 * n**2)) / shrink
    return 100 * (centre - half) if p > 0 else 0.0, 100 * (centre + half) if p < 1 else 100.0


def balanced(correct: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The mean of the classes' accuracies, and the lower end of its 95% interval.

    That adds the classes' Wilson intervals in quadrature (Zou and Donner's MOVER), so that a class of few
    images widens it as it should. Where all are of one size, the figure and its interval are the plain ones.
    """
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    accuracies = 100 * np.bincount(classes, correct) / sizes
    mean = round(float(accuracies.mean()), 10)
    if sizes.min() == sizes.max():
        return mean, wilson(mean, len(labels))[0]
    margins = [accuracy - wilson(accuracy, size)[0] for accuracy, size in zip(accuracies, sizes, strict=True)]
    return mean, mean - math.hypot(*margins) / len(sizes)


def _measured(scores: Predictions, cell: int) -> float:
    return math.nan if scores.cells[cell].is_empty else scores.accuracy(cell)


def grid_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """A row for each defense and cell: `GRID_COLUMNS`, then `_GRID_FURTHER`."""
    rows = []
    for defense, scores in predictions.items():
        whole = [(cell, _measured(scores, k), len(scores.labels)) for k, cell in enumerate(scores.cells) if k]
        for cell, accuracy, n in (*whole, *scores.stopped):
            names = defense, cell.source, cell.group, cell.attack, cell.threat
            further = cell.in_paper, (cell.source, cell.attack) in scores.against, cell.target_hit
            rows.append((*names, accuracy, *wilson(accuracy, n), n, *further, cell.clipped, cell.distance))
    frame = pd.DataFrame(rows, columns=[*GRID_COLUMNS, *_GRID_FURTHER])
    return frame.astype({"accuracy": float, "in_paper": bool, "trained_on": bool})


def own_white_box(scores: Predictions) -> int | None:
    """The cell in which the defense itself was attacked."""
    cells = enumerate(scores.cells)
    return next((n for n, c in cells if c.attack in WHITE_BOX_ATTACKS and c.threat == "white-box"), None)


def source_cells(predictions: Mapping[str, Predictions]) -> dict[str, list[Scored]]:
    """Each source's cells, once, for what they say of the source and not of a defense."""
    found: dict[str, dict[str, Scored]] = {}
    for scores in predictions.values():
        own = own_white_box(scores)
        whole = [cell for number, cell in enumerate(scores.cells) if number not in (0, own)]
        for cell in (*whole, *(early.cell for early in scores.stopped)):
            if cell.source_accuracy is not None and cell.threat != "twin":
                found.setdefault(cell.source, {}).setdefault(cell.attack, cell)
    return {source: list(cells.values()) for source, cells in found.items()}


def _white_box(scores: Predictions, unbounded: Collection[str]) -> float:
    """The lowest cell within ε in which the attacker held the weights, if the defense was attacked too."""
    if own_white_box(scores) is None:
        return math.nan
    cells = [(cell, scores.accuracy(number)) for number, cell in enumerate(scores.cells)]
    cells += [(early.cell, early.accuracy) for early in scores.stopped]
    figures = [
        accuracy
        for cell, accuracy in cells
        if cell.threat == "white-box" and cell.attack not in unbounded and not cell.is_empty
    ]
    return min(figures, default=math.nan)


def _summary(scores: Predictions, has_twin: bool, unbounded: Collection[str]) -> dict[str, Any]:
    n = len(scores.labels)
    transfer = scores.transfer_cells()
    in_paper = [scores.accuracy(number) for number in transfer if scores.cells[number].in_paper]
    twin = [number for number, cell in enumerate(scores.cells) if cell.threat == "twin"]
    if any(early.cell.in_paper for early in scores.stopped):
        in_paper = []
    row: dict[str, Any] = {
        "clean": scores.accuracy(0),
        "worst": math.nan,
        "paper_worst": min(in_paper, default=math.nan),
        "white_box": _white_box(scores, unbounded),
        "n": n,
        "balanced": balanced(scores.correct[0], scores.labels)[0],
        "twin_worst": min(map(scores.accuracy, twin + transfer), default=math.nan)
        if twin or has_twin
        else math.nan,
    }
    if (worst := scores.worst_cell()) is not None:
        row |= {
            "worst": scores.accuracy(worst),
            "worst_source": scores.cells[worst].source,
            "worst_attack": scores.cells[worst].attack,
            "per_image_worst": round(100 * scores.correct[transfer].min(0).mean(), 10),
        }
        by_class = [balanced(scores.correct[number], scores.labels) for number in transfer]
        row["balanced_worst"] = min(accuracy for accuracy, _ in by_class)
        row["balanced_ci_low"] = min(low for _, low in by_class)
    sides = {"clean": 0, "attacked": scores.most_wrong_cell()} if scores.abstention else {}
    for side, cell in sides.items():
        if cell is not None:
            row |= {f"{side}_{outcome}": share for outcome, share in scores.shares(cell).items()}
    for figure in ("clean", "worst"):
        row[f"{figure}_ci_low"], row[f"{figure}_ci_high"] = wilson(row[figure], n)
    return row


def summary_frame(
    predictions: Mapping[str, Predictions], twins: Collection[str] = (), unbounded: Collection[str] = ()
) -> pd.DataFrame:
    """A row for each defense. The worst cases are over `transfer` cells, and missing where there are none.

    `per_image_worst` lets the attacker pick a cell for each image.
    `paper_worst` counts only the attacks of the paper, and needs all their cells whole.
    `twins` are defenses that have one, though it may be among their transfer cells.
    `unbounded` are the attacks that are not held to ε.
    """
    rows = [
        {"defense": defense, **_summary(scores, defense in twins, unbounded)}
        for defense, scores in predictions.items()
    ]
    columns = [*SUMMARY_COLUMNS, *_FURTHER]
    if any(scores.abstention for scores in predictions.values()):
        columns += [f"{side}_{outcome}" for side in ("clean", "attacked") for outcome in OUTCOMES]
    return pd.DataFrame(rows, columns=columns)
