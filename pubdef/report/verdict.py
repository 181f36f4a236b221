"""The verdict in words and figures. The terminal, `verdict.json`, the page and `audit` all show this one."""

import math
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

import pandas as pd

from pubdef.report import abstention, price, versions
from pubdef.report.breakdowns import weakest_classes
from pubdef.report.console import HARDEN
from pubdef.report.grid import Z, balanced, own_white_box, wilson
from pubdef.report.results import Results
from pubdef.report.sanity_checks import DOUBTS, all_diagnostics, doubts, gains_over, harmed_classes
from pubdef.study.ladder import FLOOR
from pubdef_core import __version__
from pubdef_core.evaluation.predictions import Predictions


def images_needed(accuracy: float, threshold: float) -> int:
    """From how many images on the Wilson interval of this accuracy lies above the threshold."""
    return math.ceil(Z**2 * threshold * (100 - threshold) / (accuracy - threshold) ** 2)


def shortfall(row: Mapping[str, Any], threshold: float) -> str | None:
    """Why the worst case in a model's row of the verdict does not clear the threshold."""
    worst, low = row["worst"], row["worst_ci_low"]
    if worst is None:
        return "no transfer attack was run on it"
    if refused := row.get("abstention", {}).get("refused_classes"):
        more = f" and {len(refused) - 3} more" if refused[3:] else ""
        return f"with no attack it refuses all or nearly all images of {', '.join(refused[:3])}{more}"
    if worst < threshold:
        return f"its worst case is {worst:.1f}%"
    if row["balanced_worst"] < threshold:
        return f"its worst case is {row['balanced_worst']:.1f}% where each class counts alike"
    if low >= threshold > row["balanced_ci_low"]:
        return (
            f"its worst case of {row['balanced_worst']:.1f}% where each class counts alike may be as low as "
            f"{row['balanced_ci_low']:.1f}% (more test images of the rare classes would decide)"
        )
    if low >= threshold:
        return None
    fault = f"its worst case of {worst:.1f}% on {row['n']:,} images may be as low as {low:.1f}%"
    if worst > threshold and threshold < 100:
        fault += f" (about {images_needed(worst, threshold):,} test images would decide)"
    return fault


def shortfall_with_weights(scores: Predictions, threshold: float) -> str | None:
    """Why a model that anyone can download does not clear the threshold under the attack on itself."""
    cell = own_white_box(scores)
    if cell is None or scores.cells[cell].is_empty:
        return "its weights are public, and no attack has used them"
    accuracy = scores.accuracy(cell)
    _, balanced_low = balanced(scores.correct[cell], scores.labels)
    if min(wilson(accuracy, len(scores.labels))[0], balanced_low) >= threshold:
        return None
    return f"its weights are public, and an attacker who has them leaves it {accuracy:.1f}%"


def judge(name: str, row: Mapping[str, Any], threshold: float, provisional: bool = False) -> tuple[bool, str]:
    """Whether a model's row of the verdict passes, and why. A provisional figure can fall, so none does."""
    worst, low = row["worst"], row["worst_ci_low"]
    if provisional and (worst is None or worst >= threshold):
        return False, f"{name} has not passed: the search has not ended."
    faults = [row["shortfall"], *(DOUBTS[kind] for kind in row["doubts"] if worst is not None)]
    if any(faults):
        return False, f"{name} fails: {', and '.join(filter(None, faults))}."
    return True, f"{name} passes: its worst case is {worst:.1f}%, and its 95% interval starts at {low:.1f}%."


FIGURES = (
    *("clean", "worst", "worst_source", "worst_attack", "worst_ci_low", "worst_ci_high"),
    *("twin_worst", "per_image_worst", "white_box", "paper_worst", "n"),
    *("balanced", "balanced_worst", "balanced_ci_low"),
)
NOTABLE = 1.0
"""Points by which the class-balanced figures must differ from the plain ones to be given too."""
SMALL_LOSS = 5.0
"""Points of accuracy that a model may lose to attack before hardening is advised."""
Row = Mapping[str, Any]


def _about_the_search(results: Results, name: str, worst: float) -> Iterator[str]:
    """How far the attacker went against one model, and with what."""
    facts = results.facts
    scores = results.predictions[name]
    sources = {cell.source for cell in (*scores.cells, *(early.cell for early in scores.stopped))}
    if facts.is_audit and not sources.isdisjoint(facts.fine_tuned):
        yield (
            f"The attacker trained sources on {facts.attacker_images:,} labelled images. "
            "One who has more does better."
        )
    if facts.provisional:
        yield "This verdict is provisional. The search has not ended, so the worst case can still fall."
    elif facts.staged and 0 < worst <= FLOOR:
        yield f"The search ends at {FLOOR:g}% or below, so a stronger attack may leave even less."


def _sentences(results: Results, rows: Mapping[str, Row]) -> Iterator[str]:
    facts = results.facts
    ranked = sorted(
        (n for n in rows if rows[n]["worst"] is not None),
        key=lambda n: (-rows[n]["worst"], -rows[n]["clean"]),
    )
    if not ranked:
        yield "There is no verdict: no attack in this study is a transfer attack."
        yield "Every source is the target itself or a leaked part of it, or every attack exceeds ε."
        return
    curve = results.tables["price"]
    name = ranked[0]
    leads = ""
    if len(curve) and facts.judged in ranked:  # None of them is the best: each has its price.
        name = str(facts.judged)
    elif ranked[1:] and rows[name]["worst"] > rows[ranked[1]]["worst"]:
        leads = " holds up best. It"
    best = rows[name]
    share = f"{best['worst']:.1f}% of the images"
    fares = f"keeps {share}" if "abstention" in best else f"gets {share} right"
    yield (
        f"Against attacks from public models, {name}{leads} {fares} at "
        f"worst (95% interval {best['worst_ci_low']:.0f} to {best['worst_ci_high']:.0f}), "
        f"and {best['clean']:.1f}% with no attack."
    )
    attack, source = best["worst_attack"], best["worst_source"]
    method, _, steps = attack.partition("@")
    how = facts.attack_words.get(method, "an attack") + (f" for {steps} steps" if steps else "")
    where = facts.source_words.get(source, "several sources at once")
    yield f"That attack is made on {where} ({source}), by {how} ({attack})."
    for other in ranked:
        if "abstention" in rows[other]:
            yield from abstention.sentences(other, results.predictions[other])
    if max(abs(best["balanced_worst"] - best["worst"]), abs(best["balanced"] - best["clean"])) >= NOTABLE:
        yield (
            f"Where each class counts alike, {name} gets {best['balanced_worst']:.1f}% at worst, "
            f"and {best['balanced']:.1f}% with no attack."
        )
    yield from price.sentences(curve)
    if ranked[1:] and curve.empty:
        # The order came from these same images, so the test is two-sided.
        close = (
            ""
            if gains_over(results, name, ranked[1], 2)
            else ", which these test images cannot tell apart from it"
        )
        yield f"Next comes {ranked[1]} at {rows[ranked[1]]['worst']:.1f}%{close}."
    for key, attacker in (("twin_worst", "who trains a twin"), ("white_box", "who has the weights")):
        known = {other: row[key] for other, row in rows.items() if row[key] is not None}
        if name in known and not (key == "twin_worst" and facts.is_audit and known[name] == best["worst"]):
            top = max(known, key=known.__getitem__)
            rival = f", and {top} does best with {known[top]:.1f}%" if known[top] > known[name] else ""
            yield f"Against an attacker {attacker}, {name} keeps {known[name]:.1f}%{rival}."
    if best["twin_worst"] == best["worst"] and not facts.is_audit:
        yield "Its twin does no better than public models, though one trained on more images might."
    yield from _about_the_search(results, name, best["worst"])
    if facts.is_audit and (classes := best["weakest_classes"]):
        listed = ", ".join(
            f"{row['class']} (from {row['clean']:.0f}% to {row['worst']:.0f}%)" for row in classes
        )
        yield f"The classes that suffer most are {listed}."
    for own, ancestor in facts.ancestors.items():
        if ancestor:
            verb = "is said to be" if own in (facts.services or ()) else "is"
            yield f"The ancestor of {own} {verb} the public backbone {ancestor}."


def _export(name: str) -> str:
    return f"In the report's folder, `pubdef export defenses/{name}` writes out {name}."


def _advice(results: Results, rows: Mapping[str, Row], kinds: set[str], failed: bool) -> str:
    """`kinds` are the doubts about the models that the gate judges."""
    facts, scores = results.facts, results.predictions
    if facts.provisional:
        return "Run the same command again, and the search goes on from here."
    if "incomplete" in kinds:
        return "Supply what the audit lacks, and run it again."
    if "no-ancestor" in kinds:
        return "Say which public backbone the model comes from, if any, and audit it again."
    if "learnt" in kinds:
        return "Audit it on images that it was not trained on."
    if "too-weak" in kinds:
        return "Add a source that resembles the model, or more test images, and run again."
    if "masking" in kinds:
        return "Remove the step that blocks gradients, such as rounding, and run again."
    if not facts.is_audit:
        return "Choose a defense by the strongest attacker on the ladder whom you expect to face."
    fit = [
        name
        for name, origin in facts.origins.items()
        if gains_over(results, name, origin)
        and not harmed_classes(scores[origin], scores[name])
        and rows[name]["trusted"]
        and rows[name]["passed"] is not False
    ]
    if failed and fit and facts.judged:
        return f"{fit[0]} clears the gate. If its clean accuracy will do, deploy that. {_export(fit[0])}"
    if failed and fit:
        return f"The gate holds every model. To judge {fit[0]} alone, add --config judged={fit[0]}"
    if failed and facts.origins:
        return "Harden for more epochs or on more images, or add the test images that would decide."
    if len(fit) > 1 and len(results.tables["price"]):
        choices = f"{', '.join(fit[:-1])} and {fit[-1]}"
        return f"Of {choices}, deploy the most robust whose clean accuracy will do. {_export(fit[0])}"
    if fit:
        best = max(fit, key=lambda name: rows[name]["worst"] or 0)
        return f"If its clean accuracy will do, deploy {best}. {_export(best)}"
    if facts.origins:
        return "Keep the model that you have, or harden it for more epochs or on more images."
    if facts.fail_below is not None and not failed:
        return "Keep the weights private, and audit each new release."
    if not failed and all(row["clean"] - (row["worst"] or 0) < SMALL_LOSS for row in rows.values()):
        return "These attackers do little harm. Keep the weights private, and audit each new release."
    return HARDEN


def verdict(results: Results) -> dict[str, Any]:
    facts, threshold = results.facts, results.facts.fail_below
    rows: dict[str, dict[str, Any]] = {}
    for figures in results.tables["summary"].to_dict("records"):
        name = figures["defense"]
        rows[name] = row = {key: None if pd.isna(figures[key]) else figures[key] for key in FIGURES}
        row |= {
            "model": results.origin(name),
            "weakest_classes": weakest_classes(results.predictions[name]),
            "doubts": doubts(results, name),
        }
        if results.predictions[name].abstention:
            row["abstention"] = abstention.figures(results.predictions[name])
        row |= {"trusted": not row["doubts"], "shortfall": None, "passed": None, "reason": None}
        if threshold is not None:
            row["shortfall"] = shortfall(row, threshold)
            if name in facts.published and not (row["shortfall"] or facts.provisional):
                row["shortfall"] = shortfall_with_weights(results.predictions[name], threshold)
            row["passed"], row["reason"] = judge(name, row, threshold, facts.provisional)
    wanted = [facts.judged] if facts.judged else [*facts.methods, *facts.awaited]
    names = [name for name in wanted if name in rows]
    judged, changes = [rows[name] for name in names], versions.changes(results)
    reasons = [row["reason"] for row in judged if row["reason"]]
    passed = None
    if threshold is not None:
        passed = names == wanted and all(row["passed"] for row in judged)
        reasons += [f"{name} has not passed: it has no figure yet." for name in wanted if name not in rows]
    compared, usual = list(versions.sentences(results, changes)), list(_sentences(results, rows))
    return {
        "defenses": rows,
        "summary": [*compared, *usual] if changes else [*usual, *compared],
        "changes": changes,
        "provisional": facts.provisional,
        "trusted": names == wanted and all(row["trusted"] for row in judged),
        "fail_below": threshold,
        "judged": names,
        "passed": passed,
        "reasons": reasons,
        "warnings": list(map(str, all_diagnostics(results))),
        "advice": _advice(results, rows, {kind for row in judged for kind in row["doubts"]}, passed is False),
        "data": {
            "name": facts.data_name,
            "images": next(iter(rows.values()))["n"],
            "sha256": results.clean.attributes["digest"] if results.clean else None,
        },
        "epsilon": facts.epsilon,
        "norm": facts.norm,
        "date": date.today().isoformat(),
        "version": __version__,
    }
