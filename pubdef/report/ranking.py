"""Defenses against one another, and attacks against one another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.evaluation.significance import LEVEL, Lowest, compare_lowest

DIFFERENCE_COLUMNS = [
    *("defense", "compared_with", "accuracy", "difference"),
    *("ci_low", "ci_high", "p_value", "clear"),
]
ATTACK_COLUMNS = [
    *("defense", "rank", "attack", "success", "source", "mean_success", "sources"),
    *("cost_rank", "forward_passes", "backward_passes", "accuracy", "n"),
]


def _figures(scores: Predictions) -> dict[str, Lowest]:
    found = {"clean": Lowest(scores.correct[0], 1)}
    if (worst := scores.worst_cell()) is not None:
        found["worst"] = Lowest(scores.correct[worst], len(scores.transfer_cells()))
    return found


def differences_frame(
    predictions: Mapping[str, Predictions], first: Sequence[tuple[str, str]] = ()
) -> pd.DataFrame:
    """For any two defenses, one's accuracy less the other's on the same images. Each has its worst cell.

    The pairs in `first` lead, as they are given. In any other, the higher worst case is named first.
    """
    figures = {name: _figures(scores) for name, scores in predictions.items()}

    def standing(name: str) -> list[float]:
        return [
            figures[name][key].correct.mean() if key in figures[name] else -1 for key in ("worst", "clean")
        ]

    given = set(map(frozenset, first))
    ranked = sorted(figures, key=standing, reverse=True)
    others = [pair for pair in combinations(ranked, 2) if frozenset(pair) not in given]
    rows = []
    for name, other in (*first, *others):
        for key in filter(figures[other].__contains__, figures[name]):
            found = compare_lowest(figures[name][key], figures[other][key])
            rows.append((name, other, key, *found, found.p_value < LEVEL))
    return pd.DataFrame(rows, columns=DIFFERENCE_COLUMNS)


def success_rate(clean: np.ndarray, attacked: np.ndarray) -> float:
    """Of the images that a model gets right, the percentage that the attack turns wrong."""
    if not clean.any():
        return math.nan
    return round(100 * float(np.average(1 - attacked, weights=clean)), 10)


class _Result(NamedTuple):
    """Of one transfer cell. One that was stopped early has no success rate."""

    source: str
    success: float
    forward_passes: float | None
    backward_passes: float | None
    accuracy: float
    n: int


def _by_attack(scores: Predictions) -> dict[str, list[_Result]]:
    cells = []
    for number in scores.transfer_cells():
        success = success_rate(scores.correct[0], scores.correct[number])
        cells.append((scores.cells[number], success, scores.accuracy(number), len(scores.labels)))
    cells += [(e.cell, math.nan, e.accuracy, e.n) for e in scores.stopped if e.cell.threat == "transfer"]
    found: dict[str, list[_Result]] = {}
    for cell, success, accuracy, n in cells:
        result = _Result(cell.source, success, cell.forward_passes, cell.backward_passes, accuracy, n)
        found.setdefault(cell.attack, []).append(result)
    return found


def _attack_rows(scores: Predictions) -> Iterator[dict[str, Any]]:
    for attack, results in _by_attack(scores).items():
        rated = [result for result in results if not math.isnan(result.success)]
        if rated:
            best = max(rated, key=lambda result: result.success)
        else:
            best = min(results, key=lambda result: (-result.n, result.accuracy))
        mean = np.mean([result.success for result in results])
        yield {"attack": attack, **best._asdict(), "mean_success": mean, "sources": len(results)}


def attacks_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """Each transfer attack on each defense, from its best source, ranked by success and by counted passes."""
    rows = [{"defense": name, **row} for name, scores in predictions.items() for row in _attack_rows(scores)]
    figures = ["success", "forward_passes", "backward_passes"]
    frame = pd.DataFrame(rows, columns=ATTACK_COLUMNS).astype(dict.fromkeys(figures, float))
    cost = frame["forward_passes"] + frame["backward_passes"]
    defense = frame["defense"]
    frame["rank"] = frame["success"].groupby(defense).rank(method="min", ascending=False).astype("Int64")
    frame["cost_rank"] = cost.groupby(defense).rank(method="min").astype("Int64")
    order = frame.assign(place=defense.factorize()[0]).sort_values(["place", "rank", "cost_rank"]).index
    return frame.loc[order].reset_index(drop=True)
