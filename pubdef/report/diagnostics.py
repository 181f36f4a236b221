"""The verdict's warnings. Each is shown only if it has a finding, and only where its advice applies."""

from collections.abc import Mapping
from dataclasses import dataclass

from pubdef.inputs.data.splits import AUDIT_TEST_SHARE
from pubdef.report import sanity_checks as checks
from pubdef.report.grid import cell_results, source_cells
from pubdef.report.results import Results
from pubdef.report.wording import first_few
from pubdef.study.departures import paper_row
from pubdef.study.ladder import FLOOR
from pubdef_core.evaluation.predictions import Predictions

NOT_HARDENING = ("standard", "undefended")
"""The methods that train on clean images alone, and so promise no gain under attack."""
Doubts = Mapping[str, list[str]]


@dataclass(frozen=True)
class Diagnostic:
    kind: str
    title: str
    meaning: str
    findings: dict[str, str]
    """What was seen, for each model that it concerns."""

    def __str__(self) -> str:
        seen = [f"{name}: {finding}" for name, finding in self.findings.items()]
        return " ".join(filter(None, [f"{self.title}.", self.meaning, *seen]))


def _is_standing(scores: Predictions) -> bool:
    """Whether no attack has broken the model, so that a staged search goes on against it."""
    return scores.accuracy(scores.worst_cell() or 0) > FLOOR


def _too_weak(results: Results, doubts: Doubts) -> Diagnostic:
    findings = {}
    for name, scores in results.predictions.items():
        if not scores.transfer_cells():
            findings[name] = "it has met no transfer attack."
        elif "too-weak" in doubts[name]:
            findings[name] = "no attack beats noise."
    return Diagnostic(
        "too-weak",
        "This audit is too weak to trust",
        "No attack from a source with a gradient does clearly better than random noise. That shows that "
        "these sources do not resemble the model, or that there are too few images, and not that the "
        "model is robust.",
        findings,
    )


def _no_ancestor(results: Results) -> Diagnostic:
    facts = results.facts
    unknown = [name for name in facts.no_ancestor if name not in facts.origins]
    return Diagnostic(
        "no-ancestor",
        "No ancestor is known, so the figure may be far too high",
        "A model that was fine-tuned from a public backbone is far more open to attacks from that "
        "backbone than from any other. Name it, as in --backbone resnet18.a1_in1k, or say --backbone none if "
        "the model was trained from scratch. In a study, list your model as a 'pretrained' defense, and set "
        "its 'ancestor' to a source with 'adapt: head', or to false.",
        dict.fromkeys(unknown, "its ancestor is unknown."),
    )


def _learnt(doubts: Doubts) -> Diagnostic:
    suspects = [name for name, kinds in doubts.items() if "learnt" in kinds]
    return Diagnostic(
        "learnt",
        "The model seems to have been trained on most of these images",
        f"Give --test-share {AUDIT_TEST_SHARE:g}, which tests on the images that --harden set aside.",
        dict.fromkeys(suspects, "it does far better on those that --harden trains on."),
    )


def _incomplete(results: Results) -> Diagnostic:
    numbered = {str(number): gap for number, gap in enumerate(checks.gaps(results), 1)}
    title = "This audit is incomplete, so its figures may be far too high"
    return Diagnostic("incomplete", title, "", numbered)


def _no_trained_source(results: Results) -> Diagnostic:
    facts = results.facts
    findings = {}
    if facts.staged and not facts.fine_tuned:
        for name, scores in results.predictions.items():
            # A model on a hub is attacked with its own weights, and no trained source does better.
            is_private = name not in (facts.own_on_hub or ())
            if facts.is_audited(name) and is_private and _is_standing(scores):
                findings[name] = "its worst case may be far too high."
    return Diagnostic(
        "untrained",
        "The figure leaves out an attacker who trains",
        "An attacker with a few hundred labelled images can fine-tune a public model against attacks. That "
        "does far more harm, above all to a hardened model. `pubdef audit` counts that attacker if it has "
        "both training images, as in IMAGES/train/, and a backbone or a factory among its sources.",
        findings,
    )


def _no_gain(results: Results) -> Diagnostic:
    facts = results.facts
    weaker = dict(checks.setbacks(results.predictions, facts.origins))
    findings = {}
    for name, origin in facts.origins.items():
        if name in weaker or facts.methods[name] in NOT_HARDENING:
            continue
        are_attacked = all(results.predictions[each].transfer_cells() for each in (name, origin))
        if are_attacked and not checks.gains_over(results, name, origin):
            findings[name] = f"it started from {origin}."
    return Diagnostic(
        "no-gain",
        "Hardening gained nothing",
        "On these images its worst case is not clearly above that of the model that it started from.",
        findings,
    )


def _untested_classes(results: Results) -> Diagnostic:
    findings = {}
    if results.facts.untested and results.facts.fail_below:
        findings["classes"] = f"{first_few(results.facts.untested)}."
    meaning = "Where the gate counts each class alike, it takes these to be all wrong."
    return Diagnostic("untested", "Some classes have no test image", meaning, findings)


def _no_decoy(results: Results, leaking: Mapping[str, str]) -> Diagnostic:
    """Warn of the models that may read the label from a perturbation, and that no decoy has tested."""
    facts = results.facts
    findings = {}
    for name, scores in results.predictions.items():
        attacks = {result.cell.attack for result in cell_results(scores)}
        search_ended_early = facts.staged and (facts.provisional or not _is_standing(scores))
        if not scores.transfer_cells() or not attacks.isdisjoint(facts.decoys) or search_ended_early:
            continue
        if scores.against or paper_row(name, facts.methods[name]).startswith("pubdef"):
            findings[name] = "it was trained on attacks from other models."
        elif name in leaking:
            findings[name] = "it shows label leaking."
    return Diagnostic(
        "no-decoy",
        "No decoy attack was run",
        "A model trained on stored attacks can learn to read the label from the perturbation. Only an "
        "attack that starts from a wrong label exposes that. Add mpgd-decoy-runner-up to the attacks.",
        findings,
    )


def _setback(results: Results) -> Diagnostic:
    return Diagnostic(
        "setback",
        "Fine-tuning made a model weaker",
        "Keep the model that it started from, or train for longer at a lower learning rate.",
        dict(checks.setbacks(results.predictions, results.facts.origins)),
    )


def _class_harm(results: Results) -> Diagnostic:
    return Diagnostic(
        "harm",
        "Fine-tuning harmed some classes",
        "It gets clearly fewer of their clean images right than the model that it started from.",
        dict(checks.class_harms(results.predictions, results.facts.origins)),
    )


def _decoy_gap(results: Results) -> Diagnostic:
    findings = {}
    if not results.facts.is_audit:  # An audit gives no figure for the paper's attacks alone.
        findings = dict(checks.decoy_gaps(results.predictions, results.facts.decoys))
    return Diagnostic(
        "decoy-gap",
        "The paper's attacks overstate a defense",
        "An attacker who starts from a wrong label, a decoy, does far more harm at no extra cost. "
        "Go by the worst case over all attacks.",
        findings,
    )


def _leaking(results: Results, findings: dict[str, str]) -> Diagnostic:
    meaning = (
        "The model is right more often under attack than on clean images, so it reads the label from the "
        "perturbation. An attacker can forge that signal."
    )
    if any(results.facts.methods[name] == "pubdef" for name in findings):
        meaning += " The method pubdef-hardened trains against this."
    return Diagnostic("leaking", "Label leaking", meaning, findings)


def _masking(results: Results) -> Diagnostic:
    defenses = dict(checks.masking_defenses(results.predictions))
    sources = dict(checks.masking_sources(source_cells(results.predictions)))
    return Diagnostic(
        "masking",
        "Masked gradients",
        "Gradients do not lead to these models' mistakes. Attacks computed on them are weaker than they "
        "should be, so the accuracies under those attacks are too high.",
        defenses | sources,
    )


def _failing_attacks(results: Results) -> Diagnostic:
    by_source = source_cells(results.predictions)
    findings = dict(checks.failing_attacks(by_source, results.source_accuracies))
    meaning = "Those cells say little about a defense, and more steps may help."
    if any(by_source[source][0].group in checks.ROBUST_GROUPS for source in findings):
        meaning += (
            " Adversarially trained sources resist by design, and are listed only where an attack had almost "
            "no effect."
        )
    return Diagnostic("failing", "Some attacks fail on their own source", meaning, findings)


def diagnostics(results: Results) -> list[Diagnostic]:
    """List the warnings about these results, the gravest first."""
    doubts = {name: checks.doubts(results, name) for name in results.predictions}
    leaking = dict(checks.label_leaking(results.predictions))
    over_budget = dict(checks.beyond_budget(results))
    every = [
        _too_weak(results, doubts),
        _no_ancestor(results),
        _learnt(doubts),
        _incomplete(results),
        _no_trained_source(results),
        _no_gain(results),
        _untested_classes(results),
        Diagnostic("models", "Check these models", "", dict(checks.model_warnings(results))),
        Diagnostic("budget", "Some adversarial images exceeded the budget", "", over_budget),
        *(Diagnostic("note", "Note", note, {}) for note in results.facts.notes),
        _no_decoy(results, leaking),
        _setback(results),
        _class_harm(results),
        _decoy_gap(results),
        _leaking(results, leaking),
        _masking(results),
        _failing_attacks(results),
    ]
    return [diagnostic for diagnostic in every if diagnostic.findings or diagnostic.kind == "note"]
