"""One version of a user's model against another, and the budget at which each breaks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pubdef.report.results import Results
from pubdef.report.sanity_checks import worst_is_above
from pubdef_core.threats import THREATS

NEAR_ZERO = 10.0
"""Worst cases below this cannot tell two models apart."""


def changes(results: Results) -> list[dict[str, Any]]:
    """For the first ready-made model against each other one: the differences, and the images that it lost."""
    facts, found = results.facts, []
    for name, other in (pair for pair in facts.pairs if set(pair) <= set(facts.own)):
        new, old, table = results.predictions[name], results.predictions[other], results.tables["differences"]
        entry: dict[str, Any] = {"defense": name, "compared_with": other}
        for row in table[(table["defense"] == name) & (table["compared_with"] == other)].itertuples():
            cells = (0, 0) if row.accuracy == "clean" else (new.worst_cell(), old.worst_cell())
            lost = np.flatnonzero((new.correct[cells[0]] < 0.5) & (old.correct[cells[1]] > 0.5))
            files = results.clean.files if results.clean else range(len(new.labels))
            clear = row.ci_low > 0 or row.ci_high < 0
            if row.accuracy == "worst":
                clear = clear and (worst_is_above(new, old, 2) or worst_is_above(old, new, 2))
            entry[row.accuracy] = {
                "difference": round(row.difference, 10),
                "ci_low": row.ci_low,
                "ci_high": row.ci_high,
                "clear": bool(clear),
                "newly_failing": [files[number] for number in lost],
            }
        found.append(entry)
    return found


def _breaking_point(results: Results, name: str) -> str:
    """The least budget that takes half of its clean accuracy."""
    rows, half = results.tables["epsilon"], results.predictions[name].accuracy(0) / 2
    rows = rows[rows["defense"] == name]
    broken = rows[rows["worst"] < half]
    budget = THREATS[results.facts.norm](broken["epsilon"].min() if len(broken) else rows["epsilon"].max())
    if not len(broken):
        return f"{name} holds up to {budget}"
    return f"{name} breaks at {budget}" + (" or below" if len(broken) == len(rows) else "")


def sentences(results: Results, found: list[dict[str, Any]]) -> Iterator[str]:
    words = {"clean": "clean accuracy", "worst": "worst case"}
    for entry in found:
        name, other = entry["defense"], entry["compared_with"]
        sides = {side: entry[side] for side in words if side in entry}
        moved = [
            f"its {words[side]} {'rose' if row['difference'] > 0 else 'fell'} by "
            f"{abs(row['difference']):.1f} points "
            f"(95% interval {row['ci_low']:+.0f} to {row['ci_high']:+.0f})"
            for side, row in sides.items()
            if row["clear"]
        ]
        if moved:
            yield f"Against {other}, {name} has clearly changed: {', and '.join(moved)}."
        else:
            yield f"Against {other}, {name} has not clearly changed, in clean accuracy or in its worst case."
        lost = [len(sides.get(side, {}).get("newly_failing", ())) for side in words]
        yield f"It newly fails on {lost[0]} clean and {lost[1]} attacked image(s)."
        worst = (
            scores.accuracy(scores.worst_cell() or 0)
            for scores in map(results.predictions.__getitem__, (name, other))
        )
        if max(worst) < NEAR_ZERO and not results.sweep:
            smaller = " ".join(str(THREATS[results.facts.norm](results.facts.epsilon / n)) for n in (4, 2))
            yield f"Both are near 0%. Add --sweep {smaller} to see at which budget each breaks."
    if results.sweep and results.facts.is_audit:
        points = ", and ".join(_breaking_point(results, name) for name in results.predictions)
        yield f"Counting a model as broken once it has lost half of its accuracy, {points}."
