"""One model of a user's against another, and the budget at which each breaks."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from pubdef.report.results import Results
from pubdef.report.sanity_checks import worst_is_above
from pubdef.report.verdict_types import Change, Difference
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.threats import THREATS

NEAR_ZERO = 10.0
"""Worst cases below this cannot tell two models apart."""
PREVIOUS = "previous"
"""The name of a model's earlier version. Any other two models of a user's are alternatives."""
SIDES: dict[Literal["clean", "worst"], str] = {"clean": "clean accuracy", "worst": "worst case"}


class Wording(NamedTuple):
    """The phrases in which two models are compared."""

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
    lost="It newly fails on {clean} clean and {worst} attacked image(s).",
)
AS_ALTERNATIVES = Wording(
    differs="{name} clearly differs from {other}",
    alike="{name} does not clearly differ from {other}",
    higher="is higher",
    lower="is lower",
    lost="It fails on {clean} clean and {worst} attacked image(s) that {other} gets right.",
)


def _newly_failing(results: Results, new: np.ndarray, old: np.ndarray) -> list[str] | list[int]:
    """Name the images that were right in `old` and are wrong in `new`."""
    lost = np.flatnonzero((new < 0.5) & (old > 0.5)).tolist()
    if not results.clean:
        return lost
    files = results.clean.files
    return [files[number] for number in lost]


def _correct(scores: Predictions, side: str) -> np.ndarray:
    if side == "clean":
        return scores.correct[0]
    return scores.correct[scores.worst_cell()]


def _change(results: Results, name: str, other: str) -> Change:
    new = results.predictions[name]
    old = results.predictions[other]
    table = results.tables["differences"]
    rows = table[(table["defense"] == name) & (table["compared_with"] == other)]
    change = Change(defense=name, compared_with=other)
    for row in rows.itertuples():
        side: Literal["clean", "worst"] = row.accuracy
        clear = row.ci_low > 0 or row.ci_high < 0
        if side == "worst":
            clear = clear and (worst_is_above(new, old, 2) or worst_is_above(old, new, 2))
        change[side] = Difference(
            difference=round(row.difference, 10),
            ci_low=row.ci_low,
            ci_high=row.ci_high,
            clear=bool(clear),
            newly_failing=_newly_failing(results, _correct(new, side), _correct(old, side)),
        )
    return change


def changes(results: Results) -> list[Change]:
    """Compare a user's first ready-made model with each other one of theirs."""
    own = results.facts.own
    return [
        _change(results, name, other) for name, other in results.facts.pairs if name in own and other in own
    ]


def _comparison(change: Change) -> Iterator[str]:
    names = {"name": change["defense"], "other": change["compared_with"]}
    wording = AS_VERSIONS if change["compared_with"] == PREVIOUS else AS_ALTERNATIVES
    clear = []
    lost = {"clean": 0, "worst": 0}
    for side, figure in SIDES.items():
        if side not in change:
            continue
        found = change[side]
        lost[side] = len(found["newly_failing"])
        if found["clear"]:
            how = wording.higher if found["difference"] > 0 else wording.lower
            interval = f"95% interval {found['ci_low']:+.0f} to {found['ci_high']:+.0f}"
            clear.append(f"its {figure} {how} by {abs(found['difference']):.1f} points ({interval})")
    if clear:
        yield f"{wording.differs.format(**names)}: {', and '.join(clear)}."
    else:
        yield f"{wording.alike.format(**names)}, in clean accuracy or in its worst case."
    yield wording.lost.format(**lost, **names)


def _both_near_zero(results: Results, change: Change) -> bool:
    pair = [results.predictions[change["defense"]], results.predictions[change["compared_with"]]]
    return all(scores.accuracy(scores.worst_cell() or 0) < NEAR_ZERO for scores in pair)


def _breaking_point(results: Results, name: str) -> str:
    """Say from which budget on a model has lost half of its clean accuracy."""
    threat = THREATS[results.facts.norm]
    table = results.tables["epsilon"]
    curve = table[table["defense"] == name]
    broken = curve[curve["worst"] < results.predictions[name].accuracy(0) / 2]
    if broken.empty:
        return f"{name} holds up to {threat(curve['epsilon'].max())}"
    breaks = f"{name} breaks at {threat(broken['epsilon'].min())}"
    if len(broken) == len(curve):
        return f"{breaks} or below"
    return breaks


def sentences(results: Results, found: list[Change]) -> Iterator[str]:
    """Word the `changes`, and after an audit's sweep say where each model breaks."""
    facts = results.facts
    has_no_sweep = not results.sweep and not facts.provisional  # A sweep runs only after the search.
    for change in found:
        yield from _comparison(change)
        if has_no_sweep and _both_near_zero(results, change):
            threat = THREATS[facts.norm]
            smaller = f"{threat(facts.epsilon / 4)} {threat(facts.epsilon / 2)}"
            yield f"Both are near 0%. Audit with --sweep {smaller} to see at which budget each breaks."
    if results.sweep and facts.is_audit:
        points = ", and ".join(_breaking_point(results, name) for name in results.predictions)
        yield f"Counting a model as broken once it has lost half of its accuracy, {points}."
