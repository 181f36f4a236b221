"""Every sanity check of a study's results: the signs that a figure cannot be taken at face value."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from pubdef.inputs.data.learnt import stored_checksums
from pubdef.inputs.data.splits import AUDIT_TEST_SHARE, lots_of
from pubdef.report.grid import own_white_box, source_cells
from pubdef.report.results import Results
from pubdef.study.ladder import FLOOR
from pubdef_core.evaluation.predictions import Predictions, Scored
from pubdef_core.evaluation.significance import chance_of_gain, clearly_above

DECOY_GAP = 5.0
"""Points below the paper's attacks at which a decoy attack is worth a warning."""
CLASS_HARM = 10.0
"""Points of one class's clean accuracy that fine-tuning may not cost."""
STUCK = 5.0
"""The percentage of images without a gradient from which a model counts as masking it."""
SURVIVING = {"linf": 0.95, "l2": 0.95}
"""The share of a source's clean accuracy above which an attack failed. Robust sources resist by design."""
SURVIVING_ELSEWHERE = 0.5
FEW_BEYOND = 50.0
"""The percentage of imported images beyond the budget from which they are meant as a larger attack."""
BY_CHANCE = 1e-3
"""The p-value below which one cell raises a doubt. It is fixed, so that more cells never lift one."""


@dataclass(frozen=True)
class Diagnostic:
    kind: str
    title: str
    meaning: str
    findings: dict[str, str]
    """What was seen, for each model that it concerns."""

    def __str__(self) -> str:
        seen = (f"{name}: {finding}" for name, finding in self.findings.items())
        return " ".join(filter(None, [f"{self.title}.", self.meaning, *seen]))


def _named(cell: Scored) -> str:
    return f"{cell.attack} from {cell.source}"


def _some(names: Sequence[str], shown: int = 4) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def worst_is_above(higher: Predictions, lower: Predictions, comparisons: int = 1) -> bool:
    """The lowest of many cells is low partly by chance, so the test allows for their number."""
    ours, theirs = (scores.correct[scores.worst_cell() or 0] for scores in (higher, lower))
    return clearly_above(ours, theirs, comparisons * max(1, len(lower.transfer_cells())))


def _leaking(predictions: Mapping[str, Predictions]) -> Iterator[tuple[str, str]]:
    tested = {
        name: [number for number in scores.transfer_cells() if scores.cells[number].attacks_source]
        for name, scores in predictions.items()
    }
    comparisons = sum(map(len, tested.values()))
    for name, scores in predictions.items():
        above = [n for n in tested[name] if clearly_above(scores.correct[n], scores.correct[0], comparisons)]
        if above:
            top = max(above, key=scores.accuracy)
            finding = (
                f"{scores.accuracy(top):.1f}% under {_named(scores.cells[top])}, against "
                f"{scores.accuracy(0):.1f}% clean. Clearly above clean in {len(above)} of "
                f"{len(tested[name])} cells."
            )
            yield name, finding


def _decoy_gaps(predictions: Mapping[str, Predictions], decoys: Collection[str]) -> Iterator[tuple[str, str]]:
    for name, scores in predictions.items():
        paper = [number for number in scores.transfer_cells() if scores.cells[number].in_paper]
        forged = [number for number in scores.transfer_cells() if scores.cells[number].attack in decoys]
        if not paper or not forged:
            continue
        high, low = min(paper, key=scores.accuracy), min(forged, key=scores.accuracy)
        far = scores.accuracy(high) - scores.accuracy(low) >= DECOY_GAP
        if far and clearly_above(scores.correct[high], scores.correct[low], len(forged)):
            finding = (
                f"{scores.accuracy(low):.1f}% under {_named(scores.cells[low])}, where those of the paper's "
                f"attacks that were run leave {scores.accuracy(high):.1f}%."
            )
            yield name, finding


def masking_defenses(predictions: Mapping[str, Predictions]) -> Iterator[tuple[str, str]]:
    for name, scores in predictions.items():
        own = own_white_box(scores)
        if own is None:
            continue
        signs = []
        if (stuck := scores.cells[own].stuck) >= STUCK:
            signs.append(f"It gives no gradient on {stuck:.0f}% of the images.")
        stronger = [
            cell
            for cell in scores.transfer_cells()
            if chance_of_gain(scores.correct[own], scores.correct[cell]) < BY_CHANCE
        ]
        if stronger:
            worst = min(stronger, key=scores.accuracy)
            signs.append(
                f"The white-box attack leaves {scores.accuracy(own):.1f}%, and "
                f"{_named(scores.cells[worst])} only {scores.accuracy(worst):.1f}%."
            )
        if signs:
            yield name, " ".join(signs)


def masking_sources(cells: Mapping[str, list[Scored]]) -> Iterator[tuple[str, str]]:
    for source, own in cells.items():
        if stuck := sorted((cell for cell in own if cell.stuck >= STUCK), key=lambda cell: -cell.stuck):
            attacks = _some([cell.attack for cell in stuck])
            yield f"{source} (a source)", f"No gradient on up to {stuck[0].stuck:.0f}% of images: {attacks}."


def _failures(cells: Mapping[str, list[Scored]], clean: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    for source, own in cells.items():
        if not clean.get(source):
            continue
        limit = clean[source] * SURVIVING.get(own[0].group, SURVIVING_ELSEWHERE)
        left = {cell.attack: cell.source_accuracy or 0 for cell in own if cell.attacks_source}
        if failed := sorted((name for name in left if left[name] > limit), key=lambda name: -left[name]):
            attacks = _some([f"{name} ({left[name]:.0f}%)" for name in failed])
            yield source, f"{clean[source]:.0f}% clean, and still mostly right under {attacks}."


def _setbacks(
    predictions: Mapping[str, Predictions], origins: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    for name, origin in origins.items():
        before, after = predictions[origin], predictions[name]
        old, new = before.worst_cell(), after.worst_cell()
        if old is not None and new is not None and worst_is_above(before, after):
            yield name, f"{after.accuracy(new):.1f}% at worst; {origin} has {before.accuracy(old):.1f}%."


def harmed_classes(before: Predictions, after: Predictions) -> list[str]:
    """Those whose clean images `after` gets wrong clearly more often."""
    found, names = [], after.attributes.get("classes")
    for label in np.unique(after.labels):
        old, new = (scores.correct[0, after.labels == label] for scores in (before, after))
        if 100 * (old.mean() - new.mean()) >= CLASS_HARM and clearly_above(old, new):
            found.append(f"{names[label] if names else label} (from {old.mean():.0%} to {new.mean():.0%})")
    return found


def _harms(predictions: Mapping[str, Predictions], origins: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, origin in origins.items():
        if harmed := harmed_classes(predictions[origin], predictions[name]):
            yield name, f"{_some(harmed)}."


def diagnostics(
    predictions: Mapping[str, Predictions],
    source_accuracies: Mapping[str, float],
    decoys: Collection[str],
    origins: Mapping[str, str],
) -> list[Diagnostic]:
    """The gravest first. `source_accuracies` are on clean images; `decoys` and `origins` are `Facts`'."""
    sources = source_cells(predictions)
    found = [
        Diagnostic(
            "setback",
            "Fine-tuning made a model weaker",
            "Keep the model that it started from, or train for longer at a lower learning rate.",
            dict(_setbacks(predictions, origins)),
        ),
        Diagnostic(
            "harm",
            "Fine-tuning harmed some classes",
            "It gets clearly fewer of their clean images right than the model that it started from.",
            dict(_harms(predictions, origins)),
        ),
        Diagnostic(
            "decoy-gap",
            "The paper's attacks overstate a defense",
            "An attacker who starts from a wrong label, a decoy, does far more harm at no extra cost. "
            "Go by the worst case over all attacks.",
            dict(_decoy_gaps(predictions, decoys)),
        ),
        Diagnostic(
            "leaking",
            "Label leaking",
            "The model is right more often under attack than on clean images, so it reads the label from the "
            "perturbation. An attacker can forge that signal. pubdef-hardened trains against this.",
            dict(_leaking(predictions)),
        ),
        Diagnostic(
            "masking",
            "Masked gradients",
            "Gradients do not lead to these models' mistakes. Attacks computed on them are weaker than they "
            "should be, so the accuracies under those attacks are too high.",
            dict(masking_defenses(predictions)) | dict(masking_sources(sources)),
        ),
        Diagnostic(
            "failing",
            "Some attacks fail on their own source",
            "Those cells say little about a defense, and more steps may help. Adversarially trained sources "
            "resist by design, and are listed only where an attack had almost no effect.",
            dict(_failures(sources, source_accuracies)),
        ),
    ]
    found = [diagnostic for diagnostic in found if diagnostic.findings]
    transfer = [scores.cells[n] for scores in predictions.values() for n in scores.transfer_cells()]
    transfer += [early.cell for scores in predictions.values() for early in scores.stopped]
    if transfer and not any(cell.attack in decoys for cell in transfer):
        meaning = (
            "A model trained on stored attacks can learn to read the label from the perturbation. Only an "
            "attack that starts from a wrong label exposes that. Add mpgd-decoy-runner-up to the attacks."
        )
        found.insert(0, Diagnostic("no-decoy", "No decoy attack was run", meaning, {}))
    return found


DOUBTS = {
    "too-weak": "the audit is too weak to trust",
    "no-ancestor": "its ancestor is unknown",
    "incomplete": "the audit is incomplete",
    "masking": "gradients look masked",
    "learnt": "it seems to have been trained on most of these images",
}


def _beats_noise(scores: Predictions) -> bool:
    """Whether a source with a gradient clearly does. With no noise control, the clean images stand for it."""
    cells = {number: scores.cells[number] for number in scores.transfer_cells()}
    controls = [0, *(number for number, cell in cells.items() if cell.attack == "noise")]
    attacks = [number for number, cell in cells.items() if number not in controls and cell.stuck < 100]
    if not attacks:
        return False
    if clearly_above(*(scores.correct[min(group, key=scores.accuracy)] for group in (controls, attacks))):
        return True
    if not scores.abstention:
        return False
    # An attack that turns right answers into refusals has reached the model too.
    right = {number: 1.0 * (scores.outcomes(number) == "right") for number in (*controls, *attacks)}
    return clearly_above(*(min((right[n] for n in group), key=np.mean) for group in (controls, attacks)))


def _looks_masked(name: str, scores: Predictions) -> bool:
    """A model that cannot be differentiated at all, as ONNX cannot, hides nothing by that."""
    own, alone = own_white_box(scores), {name: scores}
    itself = own is not None and scores.cells[own].differentiable and any(masking_defenses(alone))
    return itself or any(masking_sources(source_cells(alone)))


def _looks_learnt(results: Results, scores: Predictions) -> bool:
    """Whether it does far better on the images that `--harden` trains on, where it splits one folder.

    That shows in a service or a converted file too, which have lost the record of their training images.
    """
    if not results.clean:
        return False
    checksums = stored_checksums(results.clean.path)
    if len(checksums) != len(scores.labels):
        return False
    is_training = lots_of(checksums) >= AUDIT_TEST_SHARE
    for cell in (0, *scores.transfer_cells()):
        is_right = scores.correct[cell] > 0.5
        table = [[np.sum(side & is_right), np.sum(side & ~is_right)] for side in (is_training, ~is_training)]
        if fisher_exact(table, alternative="greater").pvalue < BY_CHANCE / 10:  # Any model gets this test.
            return True
    return False


def gaps(results: Results) -> list[str]:
    """What was planned, and is not behind the figures."""
    failed = [path for path, check in results.checks.items() if check.get("failed")]
    left_out = [
        f"{path} did not learn the task, so it is left out. "
        f"Try a lower sources.{path.removeprefix('models/')}.train.learning_rate, which --set can give."
        for path in failed
        if "models/" in path
    ]
    overstepping = {
        cell.source: f"{cell.source} is left out, since a few of its images exceed the budget. Clip them."
        for scores in results.predictions.values()
        for cell in scores.cells
        if cell.distance is not None and 0 < (cell.clipped or 0) < FEW_BEYOND
    }
    return [*(results.facts.doubts or ()), *left_out, *overstepping.values()]


def doubts(results: Results, name: str) -> list[str]:
    """The keys of `DOUBTS` that hold of one model. No other model has a say."""
    facts = results.facts
    scores = results.predictions[name]
    holds = {
        "too-weak": not _beats_noise(scores),
        "no-ancestor": name in facts.no_ancestor,
        "incomplete": bool(gaps(results)),
        "masking": _looks_masked(name, scores),
        "learnt": _looks_learnt(results, scores),
    }
    return [kind for kind in DOUBTS if holds[kind]]


def gains_over(results: Results, name: str, over: str, comparisons: int = 1) -> bool:
    return worst_is_above(results.predictions[name], results.predictions[over], comparisons)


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


def all_diagnostics(results: Results) -> list[Diagnostic]:
    """The gravest first."""
    facts, scores = results.facts, results.predictions
    usual = diagnostics(scores, results.source_accuracies, facts.decoys, facts.origins)
    standing = [name for name, own in scores.items() if own.accuracy(own.worst_cell() or 0) > FLOOR]
    if facts.staged and (facts.provisional or not standing):  # The search has not come to its decoys.
        usual = [diagnostic for diagnostic in usual if diagnostic.kind != "no-decoy"]
    untrained = list(filter(facts.is_audited, standing)) if facts.staged and not facts.fine_tuned else []
    weaker = {name for diagnostic in usual if diagnostic.kind == "setback" for name in diagnostic.findings}
    doubted = {name: doubts(results, name) for name in scores}
    found = [
        Diagnostic(
            "too-weak",
            "This audit is too weak to trust",
            "No attack from a source with a gradient does clearly better than random noise. That shows that "
            "these sources do not resemble the model, or that there are too few images, and not that the "
            "model is robust.",
            {name: "no attack beats noise." for name in scores if "too-weak" in doubted[name]},
        ),
        Diagnostic(
            "no-ancestor",
            "No ancestor is known, so the figure may be far too high",
            "A model that was fine-tuned from a public backbone is far more open to attacks from that "
            "backbone than from any other. Name it with --backbone, or say --backbone none if the model was "
            "trained from scratch. In a study, list your model as a 'pretrained' defense, and set its "
            "'ancestor' to a source with 'adapt: head', or to false.",
            {name: "it matches no source." for name in facts.no_ancestor if name not in facts.origins},
        ),
        Diagnostic(
            "learnt",
            "The model seems to have been trained on most of these images",
            f"Give --test-share {AUDIT_TEST_SHARE:g}, which tests on the images that --harden set aside.",
            {
                name: "it does far better on those that --harden trains on."
                for name in scores
                if "learnt" in doubted[name]
            },
        ),
        Diagnostic(
            "incomplete",
            "This audit is incomplete, so its figures may be far too high",
            "",
            {str(number): gap for number, gap in enumerate(gaps(results), 1)},
        ),
        Diagnostic(
            "untrained",
            "The figure leaves out an attacker who trains",
            "No source was fine-tuned, which takes training images, and a backbone or a factory as a source. "
            "An attacker with a few hundred labelled images can fine-tune a public model against attacks. "
            "That does far more harm, above all to a hardened model.",
            dict.fromkeys(untrained, "its worst case may be far too high."),
        ),
        Diagnostic(
            "no-gain",
            "Hardening gained nothing",
            "On these images its worst case is not clearly above that of the model that it started from.",
            {
                n: f"it started from {o}."
                for n, o in facts.origins.items()
                if n not in weaker and not gains_over(results, n, o)
            },
        ),
        Diagnostic(
            "untested",
            "Some classes have no test image",
            "The gate counts them as wrong.",
            {"classes": f"{_some(facts.untested)}."} if facts.untested and facts.fail_below else {},
        ),
        Diagnostic("models", "Check these models", "", dict(_about_models(results))),
        Diagnostic(
            "budget", "Some adversarial images exceeded the budget", "", dict(_beyond_budget(results))
        ),
    ]
    return [
        *(diagnostic for diagnostic in found if diagnostic.findings),
        *(Diagnostic("note", "Note", note, {}) for note in facts.notes),
        *usual,
    ]
