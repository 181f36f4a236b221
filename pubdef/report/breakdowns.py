"""The grid cut other ways: by what training saw, by source, by leaked member, by budget and by seed."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product

import pandas as pd

from pubdef.report.grid import source_cells
from pubdef_core.evaluation.predictions import Predictions

SEEN = {True: "seen", False: "unseen"}
SEEN_COLUMNS = [
    "defense",
    "source",
    "algorithm",
    "cells",
    "worst",
    "paper_worst",
    "worst_source",
    "worst_attack",
]
POOL_COLUMNS = ["defense", "rule", "members", "leaked", "source", "attack", "accuracy", "without_leaked"]
SEED_FIGURES = ["clean", "worst", "twin_worst", "per_image_worst", "white_box", "paper_worst"]


def _cells_seen(scores: Predictions, saw_source: bool, saw_algorithm: bool) -> list[int]:
    """List the transfer cells whose source and algorithm the model's training saw, or did not see."""
    sources = {source for source, _ in scores.against}
    attacks = {attack for _, attack in scores.against}
    found = []
    for number in scores.transfer_cells():
        cell = scores.cells[number]
        if (cell.source in sources) == saw_source and (cell.attack in attacks) == saw_algorithm:
            found.append(number)
    return found


def seen_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """The paper's Table 2: the worst transfer cell, by whether training saw its source and its algorithm."""
    rows = []
    for defense, scores in predictions.items():
        if not scores.against:
            continue
        for saw_algorithm, saw_source in product(SEEN, repeat=2):
            numbers = _cells_seen(scores, saw_source, saw_algorithm)
            if not numbers:
                continue
            worst = min(numbers, key=scores.accuracy)
            in_paper = [scores.accuracy(number) for number in numbers if scores.cells[number].in_paper]
            rows.append(
                {
                    "defense": defense,
                    "source": SEEN[saw_source],
                    "algorithm": SEEN[saw_algorithm],
                    "cells": len(numbers),
                    "worst": scores.accuracy(worst),
                    "paper_worst": min(in_paper, default=None),
                    "worst_source": scores.cells[worst].source,
                    "worst_attack": scores.cells[worst].attack,
                }
            )
    return pd.DataFrame(rows, columns=SEEN_COLUMNS)


def sources_frame(predictions: Mapping[str, Predictions], clean: Mapping[str, float]) -> pd.DataFrame:
    """Each source's clean accuracy, and its accuracy under the strongest attack on it."""
    rows = []
    for source, cells in source_cells(predictions).items():
        strongest = min(cells, key=lambda cell: cell.source_accuracy or 0)
        rows.append((source, cells[0].group, clean.get(source), strongest.source_accuracy, strongest.attack))
    return pd.DataFrame(rows, columns=["source", "group", "clean", "attacked", "strongest_attack"])


def pools_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """The cells in which the attacker held some of a defense's members.

    `without_leaked` is the accuracy when another member answers, so only the rule `random` has one.
    """
    rows = []
    for defense, scores in predictions.items():
        policy = scores.attributes.get("policy") or {}
        for number, cell in enumerate(scores.cells):
            if not (cell.leaked and cell.threat == "leaked"):
                continue
            without_leaked = None
            if policy.get("rule") == "random":
                without_leaked = scores.accuracy_without_leaked(number)
            rows.append(
                {
                    "defense": defense,
                    "rule": policy.get("rule"),
                    "members": int(scores.members.max()) + 1,
                    "leaked": len(cell.leaked),
                    "source": cell.source,
                    "attack": cell.attack,
                    "accuracy": scores.accuracy(number),
                    "without_leaked": without_leaked,
                }
            )
    return pd.DataFrame(rows, columns=POOL_COLUMNS)


def distortion_frame(predictions: Mapping[str, Predictions], unbounded: Collection[str]) -> pd.DataFrame:
    """How far the `unbounded` attacks move an image, in ℓ2 with pixels in [0, 1]."""
    rows = []
    for cells in source_cells(predictions).values():
        for cell in cells:
            if cell.attack in unbounded:
                rows.append((cell.source, cell.attack, cell.distortion, cell.source_accuracy))
    return pd.DataFrame(rows, columns=["source", "attack", "mean_distortion", "source_accuracy"])


def epsilon_frame(points: Sequence[tuple[str, float, Predictions]]) -> pd.DataFrame:
    """The worst transfer cell of each defense at each budget. An attack counts at all larger budgets too."""
    rows = []
    for defense, epsilon, scores in sorted(points, key=lambda point: point[:2]):
        worst = min(map(scores.accuracy, scores.transfer_cells()), default=None)
        rows.append((defense, epsilon, worst))
    frame = pd.DataFrame(rows, columns=["defense", "epsilon", "worst"])
    by_defense = frame["worst"].astype(float).groupby(frame["defense"])
    return frame.assign(worst=by_defense.cummin())


def effort_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """Each attack of a search. `worst` is the lowest accuracy within its `passes`, on the same `n` images."""
    rows = []
    for defense, scores in predictions.items():
        for attack in scores.attributes.get("effort", ()):
            rows.append({"defense": defense, **attack})
    frame = pd.DataFrame(rows, columns=["defense", "threat", "source", "attack", "passes", "accuracy", "n"])
    frame = frame.sort_values(["defense", "threat", "passes"], kind="stable", ignore_index=True)
    comparable = frame.astype({"accuracy": float}).groupby(["defense", "threat", "n"])
    return frame.assign(worst=comparable["accuracy"].cummin())


def before_after_frame(summary: pd.DataFrame, origins: Mapping[str, str]) -> pd.DataFrame:
    """Each fine-tuned defense beside the one that it started from."""
    figures = summary.set_index("defense")
    rows = []
    for after, before in origins.items():
        row = [before, after]
        for column in ("clean", "worst"):
            old = figures.at[before, column]
            new = figures.at[after, column]
            row += [old, new, new - old]
        rows.append(row)
    clean = ["clean_before", "clean_after", "clean_change"]
    worst = ["worst_before", "worst_after", "worst_change"]
    return pd.DataFrame(rows, columns=["before", "after", *clean, *worst])


def over_seeds(summary: pd.DataFrame, repeats: Mapping[str, str]) -> pd.DataFrame:
    """One row for the seeds of each defense: how many, and each figure's mean and sample deviation."""
    defenses = summary["defense"].replace(dict(repeats))
    groups = summary[SEED_FIGURES].astype(float).groupby(defenses, sort=False)
    columns = {"seeds": groups.size()}
    for figure in SEED_FIGURES:
        columns[figure] = groups[figure].mean()
        columns[f"{figure}_sd"] = groups[figure].std()
    return pd.DataFrame(columns).reset_index()
