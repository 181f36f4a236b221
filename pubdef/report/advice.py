"""The one next step that the verdict advises."""

from collections.abc import Mapping

from pubdef.report.console import HARDEN
from pubdef.report.gate import is_undecided
from pubdef.report.results import Results
from pubdef.report.sanity_checks import gains_over, harmed_classes
from pubdef.report.verdict_types import DefenseRow, worst_case
from pubdef.report.wording import first_few, joined
from pubdef.study.facts import Facts

SMALL_LOSS = 5.0
"""Points of accuracy that a model may lose to attack, or to its own refusals, before a remedy is advised."""
REMEDIES = {
    "incomplete": "Supply what the warning about the incomplete audit lists, and run again.",
    "no-ancestor": "Say which public backbone the model comes from, if any, and audit it again.",
    "learnt": "Audit it on images that it was not trained on.",
    "too-weak": "Add a source that resembles the model, or more test images, and run again.",
    "masking": "Remove the step that blocks gradients, such as rounding, from the model or source that the "
    "warning names, and run again.",
}
"""What lifts each doubt. The first one that holds is advised."""
Rows = Mapping[str, DefenseRow]


def _worst(row: DefenseRow) -> float:
    return row["worst"] or 0


def _most_robust(rows: Rows) -> str:
    return max(rows, key=lambda name: _worst(rows[name]))


def _export(name: str) -> str:
    return f"In the report's folder, `pubdef export defenses/{name}` writes out {name}."


def _fewer_refusals(name: str, row: DefenseRow) -> str | None:
    """Advise a model that refuses a whole class, or that loses more to its refusals than to the attack."""
    if "abstention" not in row:
        return None
    figures = row["abstention"]
    refused = figures["clean"]["refused"]
    if figures["refused_classes"]:
        problem = f"nearly all images of {first_few(figures['refused_classes'], 3)}"
    elif refused >= SMALL_LOSS and refused > row["clean"] - _worst(row):
        problem = f"{refused:.1f}% of the images, which costs it more than any attack does"
    else:
        return None
    remedy = "Make it refuse less"
    if figures["below"]:
        remedy = f"Lower its confidence threshold of {figures['below']:g}"
    return f"With no attack, {name} refuses {problem}. {remedy}, or train it to be surer, and run again."


def _lifting_doubts(judged: Rows) -> str | None:
    """Advise on the first doubt about a judged model, if there is one."""
    for doubt, remedy in REMEDIES.items():
        for name, row in judged.items():
            if doubt not in row["doubts"]:
                continue
            if doubt != "too-weak":
                return remedy
            if row["worst"] is None:
                return f"Add a source other than {name} itself, with an attack within ε, and run again."
            # No attack can beat noise on a model that refuses every image.
            return _fewer_refusals(name, row) or remedy
    return None


def _is_improvement(results: Results, name: str) -> bool:
    """Whether a fine-tuned model is clearly more robust than its start, and has harmed no class."""
    origin = results.facts.origins[name]
    harmed = harmed_classes(results.predictions[origin], results.predictions[name])
    return gains_over(results, name, origin) and not harmed


def _hardening(results: Results, name: str, row: DefenseRow) -> str:
    """Advise how to harden a user's model, in an audit that has not hardened it."""
    if results.was_trained_by_pubdef(name):
        return (
            f"PubDef has trained {name} already. If its worst case is too low, go back to the audit or study "
            "that made it, and harden for more epochs or on more images."
        )
    if results.facts.white_box and row["white_box"] is None:
        return (
            f"{name} gives no gradient, which hardening needs. If its worst case is too low, audit the torch "
            "network that it was made from, with --harden."
        )
    return HARDEN


def _switching_to(name: str, facts: Facts) -> str:
    """Advise a model that clears the gate, where another one has failed it."""
    if not facts.judged:
        return f"Every model must pass the gate. To judge {name} alone, add `--config judged={name}`."
    advice = f"{name} clears the gate. If its clean accuracy will do, deploy that."
    if name in facts.own:
        return advice
    return f"{advice} {_export(name)}"


def _after_failing(results: Results, rows: Rows, judged: Rows, threshold: float) -> str:
    """Advise where the figures can be trusted, and fail the gate."""
    facts = results.facts
    passing = [name for name, row in rows.items() if row["passed"]]
    improved = [name for name in passing if name in facts.origins and _is_improvement(results, name)]
    ready = [name for name in passing if name not in facts.origins]
    if improved or ready:
        return _switching_to([*improved, *ready][0], facts)

    name = _most_robust({name: row for name, row in judged.items() if not row["passed"]})
    row = rows[name]
    refusals = _fewer_refusals(name, row)
    if refusals:
        return refusals
    worst = worst_case(row)
    if worst and is_undecided(worst, threshold):
        return f"These test images are too few to show that {name} clears the gate. Add more, and run again."
    if name in facts.published:
        return f"Anyone can download {name} and attack it directly. Train a model, and keep it private."
    if not facts.is_audit:
        return "Try a stronger defense, or train for more epochs or on more images."
    if facts.origins:
        return "Harden for more epochs or on more images."
    return _hardening(results, name, row)


def _after_hardening(results: Results, rows: Rows) -> str | None:
    """Advise which hardened model to deploy, if any is worth it."""
    fit = {}
    for name in results.facts.origins:
        row = rows[name]
        if _is_improvement(results, name) and row["trusted"] and row["passed"] is not False:
            fit[name] = row
    if not fit:
        return None
    names = list(fit)
    if len(names) > 1 and len(results.tables["price"]):
        return f"Of {joined(names)}, deploy the most robust whose clean accuracy will do. {_export(names[0])}"
    best = _most_robust(fit)
    return f"If its clean accuracy will do, deploy {best}. {_export(best)}"


def _staying_safe(name: str, facts: Facts) -> str:
    if name in (facts.own_on_hub or ()):
        return "Audit each new release."
    return "Keep the weights private, and audit each new release."


def _after_audit(results: Results, rows: Rows, judged: Rows, passed: bool | None) -> str:
    """Advise after an audit that can be trusted, and that has failed no gate."""
    facts = results.facts
    deployment = _after_hardening(results, rows)
    if deployment:
        return deployment
    name = max(judged, key=lambda name: judged[name]["clean"] - _worst(judged[name]))
    row = judged[name]
    refusals = _fewer_refusals(name, row)
    if refusals and not passed:
        return refusals
    if facts.origins:
        return "Keep the model that you have, or harden it for more epochs or on more images."
    if passed:
        return _staying_safe(name, facts)
    if row["clean"] - _worst(row) < SMALL_LOSS:
        return f"These attackers do little harm. {_staying_safe(name, facts)}"
    return _hardening(results, name, row)


def next_step(results: Results, rows: Rows, judged: Rows, passed: bool | None) -> str:
    """Choose the advice. `judged` are those of the `rows` that the gate is about."""
    facts = results.facts
    if facts.provisional:
        return "Run the same command again, and the search goes on from here."
    remedy = _lifting_doubts(judged)
    if remedy:
        return remedy
    if facts.fail_below is not None and not passed:
        return _after_failing(results, rows, judged, facts.fail_below)
    if facts.is_audit:
        return _after_audit(results, rows, judged, passed)
    return (
        "Go by the figure for the strongest attacker whom you expect. For example, take the one under "
        "'public models' if your weights and your training recipe stay private."
    )
