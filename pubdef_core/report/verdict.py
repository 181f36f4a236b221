"""The verdict in words and figures. The terminal, `verdict.json`, the page and `audit` all show this one."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pubdef_core.evaluation.breakdowns import weakest_classes
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.evaluation.significance import clearly_above
from pubdef_core.evaluation.warnings import Caution, cautions
from pubdef_core.report.results import Results

FIGURES = (
    *("clean", "worst", "worst_source", "worst_attack", "worst_ci_low", "worst_ci_high"),
    *("twin_worst", "per_image_worst", "white_box", "paper_worst", "n"),
)
SMALL_LOSS = 5.0
"""Points of accuracy that a model may lose to attack before hardening is advised."""
Row = Mapping[str, Any]


def _beats_noise(scores: Predictions) -> bool:
    """Whether a source with a gradient clearly does. With no noise control, the clean images stand for it."""
    cells = {number: scores.cells[number] for number in scores.transfer_cells()}
    controls = [0, *(number for number, cell in cells.items() if cell.attack == "noise")]
    attacks = [number for number, cell in cells.items() if number not in controls and cell.stuck < 100]
    if not attacks:
        return False
    return clearly_above(*(scores.correct[min(group, key=scores.accuracy)] for group in (controls, attacks)))


def _gains(results: Results, name: str, over: str, comparisons: int = 1) -> bool:
    first, second = results.predictions[name], results.predictions[over]
    ours, theirs = (scores.correct[scores.worst_cell() or 0] for scores in (first, second))
    return clearly_above(ours, theirs, comparisons)


def _about_models(results: Results) -> Iterator[tuple[str, str]]:
    found = {path: list(check.get("warnings", ())) for path, check in results.checks.items()}
    for name, scores in results.predictions.items():
        found.setdefault(f"defenses/{name}", []).extend(scores.attributes.get("warnings", ()))
    return ((path, " ".join(dict.fromkeys(warnings))) for path, warnings in found.items() if warnings)


def _beyond_budget(results: Results) -> Iterator[tuple[str, str]]:
    for row in results.tables["grid"].itertuples():
        if pd.notna(row.clipped) and row.clipped:
            result = (
                "They were held to it."
                if pd.isna(row.distance)
                else "It is not counted as a transfer attack."
            )
            yield f"{row.attack} from {row.source}", f"{row.clipped:.3g}% of its images. {result}"


def all_cautions(results: Results) -> list[Caution]:
    """The gravest first."""
    facts, scores = results.facts, results.predictions
    usual = cautions(scores, results.source_accuracies, facts.decoys, facts.origins)
    weaker = {name for caution in usual if caution.kind == "setback" for name in caution.findings}
    too_weak = Caution(
        "too-weak",
        "This audit is too weak to trust",
        "No attack from a source with a gradient does clearly better than random noise. That shows that "
        "these sources do not resemble the model, or that there are too few images, and not that the model "
        "is robust.",
        {},
    )
    found = [
        Caution(
            "no-ancestor",
            "No ancestor is known, so the figure may be far too high",
            "A model that was fine-tuned from a public backbone is far more open to attacks from that "
            "backbone than from any other. Name it with --backbone, or make it a source with 'adapt: head' "
            "and name that source as the defense's 'ancestor'. For a model trained from scratch, say "
            "--backbone none, or 'ancestor: false'.",
            {name: "it matches no source." for name in facts.own if name not in facts.ancestors},
        ),
        Caution(
            "no-gain",
            "Hardening gained nothing",
            "On these images its worst case is not clearly above that of the model that it started from.",
            {
                n: f"it started from {o}."
                for n, o in facts.origins.items()
                if n not in weaker and not _gains(results, n, o)
            },
        ),
        Caution("models", "Check these models", "", dict(_about_models(results))),
        Caution("budget", "Some adversarial images exceeded the budget", "", dict(_beyond_budget(results))),
    ]
    return [
        *[too_weak] * (not any(map(_beats_noise, scores.values()))),
        *(caution for caution in found if caution.findings),
        *(Caution("note", "Note", note, {}) for note in facts.notes),
        *usual,
    ]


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
    name, best = ranked[0], rows[ranked[0]]
    leads = " holds up best. It" if ranked[1:] and best["worst"] > rows[ranked[1]]["worst"] else ""
    yield (
        f"Against attacks from public models, {name}{leads} gets {best['worst']:.1f}% of the images right at "
        f"worst (95% interval {best['worst_ci_low']:.0f} to {best['worst_ci_high']:.0f}), "
        f"and {best['clean']:.1f}% with no attack."
    )
    attack, source = best["worst_attack"], best["worst_source"]
    how, where = facts.attack_words.get(attack, "an attack"), facts.source_words.get(source, "a source")
    yield f"That attack is made on {where} ({source}), by {how} ({attack})."
    if ranked[1:]:
        # The order came from these same images, so the test is two-sided.
        close = (
            ""
            if _gains(results, name, ranked[1], 2)
            else ", which these test images cannot tell apart from it"
        )
        yield f"Next comes {ranked[1]} at {rows[ranked[1]]['worst']:.1f}%{close}."
    for key, attacker in (("twin_worst", "who trains a twin"), ("white_box", "who has the weights")):
        known = {other: row[key] for other, row in rows.items() if row[key] is not None}
        if name in known:
            top = max(known, key=known.__getitem__)
            rival = f", and {top} does best with {known[top]:.1f}%" if known[top] > known[name] else ""
            yield f"Against an attacker {attacker}, {name} keeps {known[name]:.1f}%{rival}."
    if best["twin_worst"] == best["worst"]:
        yield "Its twin does no better than public models, though one trained on more images might."
    if facts.is_audit and (classes := best["weakest_classes"]):
        listed = ", ".join(
            f"{row['class']} (from {row['clean']:.0f}% to {row['worst']:.0f}%)" for row in classes
        )
        yield f"The classes that suffer most are {listed}."
    for own, ancestor in facts.ancestors.items():
        yield from [f"The ancestor of {own} is the public backbone {ancestor}."] * bool(ancestor)


def _advice(results: Results, rows: Mapping[str, Row], kinds: set[str]) -> str:
    facts = results.facts
    if "too-weak" in kinds:
        return "Add a source that resembles the model, or more test images, and run again."
    if "no-ancestor" in kinds:
        return "Say which public backbone the model comes from, if any, and audit it again."
    if not facts.is_audit:
        return "Choose a defense by the strongest attacker on the ladder whom you expect to face."
    if gained := [name for name, origin in facts.origins.items() if _gains(results, name, origin)]:
        best = max(gained, key=lambda name: rows[name]["worst"] or 0)
        return (
            f"If its clean accuracy will do, deploy {best}. "
            f"In the report's folder, run `pubdef export defenses/{best}`."
        )
    if facts.origins:
        return "Keep the model that you have, or harden it for more epochs or on more images."
    if all(row["clean"] - (row["worst"] or 0) < SMALL_LOSS for row in rows.values()):
        return "These attackers do little harm. Keep the weights private, and audit each new release."
    return "If that is too low, run `pubdef audit` with --harden, on the torch model and its training images."


def verdict(results: Results) -> dict[str, Any]:
    rows = {
        row["defense"]: {key: None if pd.isna(row[key]) else row[key] for key in FIGURES}
        | {"weakest_classes": weakest_classes(results.predictions[row["defense"]])}
        for row in results.tables["summary"].to_dict("records")
    }
    found = all_cautions(results)
    kinds = {caution.kind for caution in found}
    return {
        "defenses": rows,
        "summary": list(_sentences(results, rows)),
        "trusted": "too-weak" not in kinds,
        "warnings": list(map(str, found)),
        "advice": _advice(results, rows, kinds),
    }
