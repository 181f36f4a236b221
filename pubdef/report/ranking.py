"""Defenses against one another, and attacks against one another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pubdef_core.evaluation.predictions import Predictions, Scored
from pubdef_core.evaluation.significance import LEVEL, Lowest, compare_lowest

DIFFERENCE_COLUMNS = [
    "defense",
    "compared_with",
    "accuracy",
    "difference",
    "ci_low",
    "ci_high",
    "p_value",
    "clear",
]
ATTACK_COLUMNS = [
    "defense",
    "rank",
    "attack",
    "success",
    "source",
    "mean_success",
    "sources",
    "cost_rank",
    "forward_passes",
    "backward_passes",
    "accuracy",
    "n",
]


def _comparable(scores: Predictions) -> dict[str, Lowest]:
    """Return the right answers behind a model's `clean` figure, and behind its `worst` if it has one."""
    found = {"clean": Lowest(scores.correct[0], 1)}
    worst = scores.worst_cell()
    if worst is not None:
        found["worst"] = Lowest(scores.correct[worst], len(scores.transfer_cells()))
    return found


def _standing(figures: Mapping[str, Lowest]) -> tuple[float, float]:
    """A sort key: the worst case, and then clean accuracy. A model with no worst case is lowest."""
    clean = figures["clean"].correct.mean()
    if "worst" not in figures:
        return -1, clean
    return figures["worst"].correct.mean(), clean


def differences_frame(
    predictions: Mapping[str, Predictions], first: Sequence[tuple[str, str]] = ()
) -> pd.DataFrame:
    """For any two defenses, one's accuracy less the other's on the same images. Each has its worst cell.

    The pairs in `first` lead, as they are given. In any other, the higher worst case is named first.
    """
    figures = {name: _comparable(scores) for name, scores in predictions.items()}
    ranked = sorted(figures, key=lambda name: _standing(figures[name]), reverse=True)
    given = {frozenset(pair) for pair in first}
    others = [pair for pair in combinations(ranked, 2) if frozenset(pair) not in given]
    rows = []
    for name, other in (*first, *others):
        for key in figures[name]:
            if key in figures[other]:
                difference = compare_lowest(figures[name][key], figures[other][key])
                rows.append((name, other, key, *difference, difference.p_value < LEVEL))
    return pd.DataFrame(rows, columns=DIFFERENCE_COLUMNS)


def success_rate(clean: np.ndarray, attacked: np.ndarray) -> float:
    """Of the images that a model gets right, the percentage that the attack turns wrong."""
    if not clean.any():
        return math.nan
    return round(100 * float(np.average(1 - attacked, weights=clean)), 10)


class _Attempt(NamedTuple):
    """How one attack from one source fared. One that was stopped early has NaN for its `success`."""

    cell: Scored
    success: float
    accuracy: float
    n: int


def _by_attack(scores: Predictions) -> dict[str, list[_Attempt]]:
    """Group the transfer cells by their attack."""
    attempts = []
    for number in scores.transfer_cells():
        success = success_rate(scores.correct[0], scores.correct[number])
        attempts.append(_Attempt(scores.cells[number], success, scores.accuracy(number), len(scores.labels)))
    for early in scores.stopped:
        if early.cell.threat == "transfer":
            attempts.append(_Attempt(early.cell, math.nan, early.accuracy, early.n))
    found: dict[str, list[_Attempt]] = {}
    for attempt in attempts:
        found.setdefault(attempt.cell.attack, []).append(attempt)
    return found


def _best(attempts: Sequence[_Attempt]) -> _Attempt:
    """Pick the most successful. If none has a success rate, pick the lowest of those that ran longest."""
    rated = [attempt for attempt in attempts if not math.isnan(attempt.success)]
    if rated:
        return max(rated, key=lambda attempt: attempt.success)
    return min(attempts, key=lambda attempt: (-attempt.n, attempt.accuracy))


def _attack_rows(defense: str, scores: Predictions) -> Iterator[dict[str, Any]]:
    for attack, attempts in _by_attack(scores).items():
        best = _best(attempts)
        yield {
            "defense": defense,
            "attack": attack,
            "success": best.success,
            "source": best.cell.source,
            "mean_success": np.mean([attempt.success for attempt in attempts]),
            "sources": len(attempts),
            "forward_passes": best.cell.forward_passes,
            "backward_passes": best.cell.backward_passes,
            "accuracy": best.accuracy,
            "n": best.n,
        }


def attacks_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """Each transfer attack on each defense, from its best source, ranked by success and by counted passes."""
    rows = [row for defense, scores in predictions.items() for row in _attack_rows(defense, scores)]
    frame = pd.DataFrame(rows, columns=ATTACK_COLUMNS)
    frame = frame.astype({"success": float, "forward_passes": float, "backward_passes": float})
    cost = frame["forward_passes"] + frame["backward_passes"]
    defense = frame["defense"]
    frame["rank"] = frame["success"].groupby(defense).rank(method="min", ascending=False).astype("Int64")
    frame["cost_rank"] = cost.groupby(defense).rank(method="min").astype("Int64")
    place_in_study, _ = defense.factorize()
    order = frame.assign(place=place_in_study).sort_values(["place", "rank", "cost_rank"]).index
    return frame.loc[order].reset_index(drop=True)
