"""One model of a user's against another, and the budget at which each breaks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pubdef.report.results import Results
from pubdef.report.sanity_checks import worst_is_above
from pubdef_core.threats import THREATS

NEAR_ZERO = 10.0
"""Worst cases below this cannot tell two models apart."""
PREVIOUS = "previous"
"""The name of a model's earlier version. Any other two models of a user's are alternatives."""
SIDES = {"clean": "clean accuracy", "worst": "worst case"}


class Wording(NamedTuple):
    differs: str
    alike: str
    higher: str
    lower: str
    lost: str


AS_VERSIONS = Wording(
    differs="Against {other}, {name} has clearly changed",
    alike="Against {other}, {name} has not clearly changed",
    higher="rose",
    lower="fell",
    lost="It newly fails on {} clean and {} attacked image(s).",
)
AS_ALTERNATIVES = Wording(
    differs="{name} clearly differs from {other}",
    alike="{name} does not clearly differ from {other}",
    higher="is higher",
    lower="is lower",
    lost="It fails on {} clean and {} attacked image(s) that {other} gets right.",
)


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


def _comparison(entry: dict[str, Any], wording: Wording) -> Iterator[str]:
    names = {"name": entry["defense"], "other": entry["compared_with"]}
    clear = []
    lost = []
    for side, words in SIDES.items():
        row = entry.get(side, {})
        lost.append(len(row.get("newly_failing", ())))
        if row.get("clear"):
            how = wording.higher if row["difference"] > 0 else wording.lower
            interval = f"95% interval {row['ci_low']:+.0f} to {row['ci_high']:+.0f}"
            clear.append(f"its {words} {how} by {abs(row['difference']):.1f} points ({interval})")
    if clear:
        yield f"{wording.differs.format(**names)}: {', and '.join(clear)}."
    else:
        yield f"{wording.alike.format(**names)}, in clean accuracy or in its worst case."
    yield wording.lost.format(*lost, **names)


def sentences(results: Results, found: list[dict[str, Any]]) -> Iterator[str]:
    for entry in found:
        name = entry["defense"]
        other = entry["compared_with"]
        yield from _comparison(entry, AS_VERSIONS if other == PREVIOUS else AS_ALTERNATIVES)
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
