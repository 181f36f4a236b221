"""Every sanity check of a study's results: the signs that a figure cannot be taken at face value.

Most checks yield findings, each a model's name and a sentence. `diagnostics.py` makes warnings of them.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from pubdef.inputs.data.splits import AUDIT_TEST_SHARE, lots_of
from pubdef.report.classes import class_name
from pubdef.report.grid import own_white_box, source_cells
from pubdef.report.results import Results
from pubdef.report.wording import first_few
from pubdef_core.evaluation.predictions import Predictions, Scored
from pubdef_core.evaluation.significance import chance_of_gain, clearly_above

DECOY_GAP = 5.0
"""Points below the paper's attacks at which a decoy attack is worth a warning."""
CLASS_HARM = 10.0
"""Points of one class's clean accuracy that fine-tuning may not cost."""
STUCK = 5.0
"""The percentage of images without a gradient from which a model counts as masking it."""
SURVIVING = 0.5
"""An attack has failed on its source if it leaves more than this share of the clean accuracy."""
ROBUST_SURVIVING = 0.95
"""The same for a source of the `ROBUST_GROUPS`, which resists by design."""
ROBUST_GROUPS = ("linf", "l2")
FEW_BEYOND = 50.0
"""The percentage of imported images beyond the budget from which they are meant as a larger attack."""
BY_CHANCE = 1e-3
"""The p-value below which one cell raises a doubt. It is fixed, so that more cells never lift one."""
DOUBTS = {
    "too-weak": "the audit is too weak to trust",
    "no-ancestor": "its ancestor is unknown",
    "incomplete": "the audit is incomplete",
    "masking": "gradients look masked",
    "learnt": "it seems to have been trained on most of these images",
}
"""The findings that keep a model from passing any gate, and the reason that the gate gives for each."""

Findings = Iterator[tuple[str, str]]
Scores = Mapping[str, Predictions]


def _accuracy_under(scores: Predictions, number: int) -> str:
    """Word a cell, as in "12.0% under pgd from resnet"."""
    cell = scores.cells[number]
    return f"{scores.accuracy(number):.1f}% under {cell.attack} from {cell.source}"


def worst_is_above(higher: Predictions, lower: Predictions, comparisons: int = 1) -> bool:
    """Whether one model's worst case is clearly above another's.

    The lowest of many cells is low partly by chance, so the test allows for their number.
    """
    ours = higher.correct[higher.worst_cell() or 0]
    theirs = lower.correct[lower.worst_cell() or 0]
    return clearly_above(ours, theirs, comparisons * max(1, len(lower.transfer_cells())))


def gains_over(results: Results, name: str, over: str, comparisons: int = 1) -> bool:
    """`worst_is_above`, for two defenses by their names."""
    return worst_is_above(results.predictions[name], results.predictions[over], comparisons)


def label_leaking(predictions: Scores) -> Findings:
    """Find the models that are clearly more accurate under some attack than on clean images."""
    tested = {}
    for name, scores in predictions.items():
        tested[name] = [number for number in scores.transfer_cells() if scores.cells[number].attacks_source]
    comparisons = sum(map(len, tested.values()))
    for name, scores in predictions.items():
        clean = scores.correct[0]
        above = [cell for cell in tested[name] if clearly_above(scores.correct[cell], clean, comparisons)]
        if above:
            highest = max(above, key=scores.accuracy)
            finding = (
                f"{_accuracy_under(scores, highest)}, against {scores.accuracy(0):.1f}% clean. "
                f"Clearly above clean in {len(above)} of {len(tested[name])} cells."
            )
            yield name, finding


def decoy_gaps(predictions: Scores, decoys: Collection[str]) -> Findings:
    """Find the models that a decoy attack harms far more than the paper's attacks do."""
    for name, scores in predictions.items():
        in_paper = [number for number in scores.transfer_cells() if scores.cells[number].in_paper]
        with_decoy = [number for number in scores.transfer_cells() if scores.cells[number].attack in decoys]
        if not in_paper or not with_decoy:
            continue
        paper = min(in_paper, key=scores.accuracy)
        decoy = min(with_decoy, key=scores.accuracy)
        is_far = scores.accuracy(paper) - scores.accuracy(decoy) >= DECOY_GAP
        if is_far and clearly_above(scores.correct[paper], scores.correct[decoy], len(with_decoy)):
            finding = (
                f"{_accuracy_under(scores, decoy)}, where those of the paper's attacks that were run leave "
                f"{scores.accuracy(paper):.1f}%."
            )
            yield name, finding


def masking_defenses(predictions: Scores) -> Findings:
    """Find the models whose own gradient is missing, or makes a weaker attack than a source's does.

    A model that cannot be differentiated at all hides nothing by that, since it gets no white-box figure.
    """
    for name, scores in predictions.items():
        own = own_white_box(scores)
        if own is None or not scores.cells[own].differentiable:
            continue
        signs = []
        if scores.cells[own].stuck >= STUCK:
            signs.append(f"It gives no gradient on {scores.cells[own].stuck:.0f}% of the images.")
        stronger = [
            cell
            for cell in scores.transfer_cells()
            if chance_of_gain(scores.correct[own], scores.correct[cell]) < BY_CHANCE
        ]
        if stronger:
            worst = min(stronger, key=scores.accuracy)
            cell = scores.cells[worst]
            signs.append(
                f"The white-box attack leaves {scores.accuracy(own):.1f}%, and "
                f"{cell.attack} from {cell.source} only {scores.accuracy(worst):.1f}%."
            )
        if signs:
            yield name, " ".join(signs)


def masking_sources(by_source: Mapping[str, list[Scored]]) -> Findings:
    """Find the sources that give no gradient on some images."""
    for source, cells in by_source.items():
        stuck = [cell for cell in cells if cell.stuck >= STUCK]
        stuck.sort(key=lambda cell: cell.stuck, reverse=True)
        if stuck:
            attacks = first_few([cell.attack for cell in stuck])
            yield f"{source} (a source)", f"No gradient on up to {stuck[0].stuck:.0f}% of images: {attacks}."


def failing_attacks(by_source: Mapping[str, list[Scored]], clean: Mapping[str, float]) -> Findings:
    """Find the sources that keep most of their `clean` accuracy under an attack on themselves."""
    for source, cells in by_source.items():
        if not clean.get(source):
            continue
        share = ROBUST_SURVIVING if cells[0].group in ROBUST_GROUPS else SURVIVING
        left = {cell.attack: cell.source_accuracy or 0 for cell in cells if cell.attacks_source}
        failed = [attack for attack in left if left[attack] > share * clean[source]]
        failed.sort(key=lambda attack: left[attack], reverse=True)
        if failed:
            attacks = first_few([f"{attack} ({left[attack]:.0f}%)" for attack in failed])
            yield source, f"{clean[source]:.0f}% clean, and still mostly right under {attacks}."


def setbacks(predictions: Scores, origins: Mapping[str, str]) -> Findings:
    """Find the fine-tuned models whose worst case is clearly below that of their origin."""
    for name, origin in origins.items():
        before = predictions[origin]
        after = predictions[name]
        old = before.worst_cell()
        new = after.worst_cell()
        if old is not None and new is not None and worst_is_above(before, after):
            yield name, f"{after.accuracy(new):.1f}% at worst; {origin} has {before.accuracy(old):.1f}%."


def harmed_classes(before: Predictions, after: Predictions) -> list[str]:
    """List the classes whose clean images `after` gets wrong clearly more often, with both accuracies."""
    found = []
    for label in np.unique(after.labels):
        of_class = after.labels == label
        old = before.correct[0, of_class]
        new = after.correct[0, of_class]
        if 100 * (old.mean() - new.mean()) >= CLASS_HARM and clearly_above(old, new):
            found.append(f"{class_name(after, label)} (from {old.mean():.0%} to {new.mean():.0%})")
    return found


def class_harms(predictions: Scores, origins: Mapping[str, str]) -> Findings:
    """Find the fine-tuned models that have `harmed_classes`."""
    for name, origin in origins.items():
        harmed = harmed_classes(predictions[origin], predictions[name])
        if harmed:
            yield name, f"{first_few(harmed)}."


def model_warnings(results: Results) -> Findings:
    """Gather what the jobs that checked or scored each model have warned of."""
    by_model = {path: list(check.get("warnings", ())) for path, check in results.checks.items()}
    for name, scores in results.predictions.items():
        by_model.setdefault(f"defenses/{name}", []).extend(scores.attributes.get("warnings", ()))
    for path, warnings in by_model.items():
        if warnings:
            yield path, " ".join(dict.fromkeys(warnings))


def beyond_budget(results: Results) -> Findings:
    """Find the cells whose images, as a user's attack or another tool made them, exceeded ε."""
    for row in results.tables["grid"].itertuples():
        if pd.isna(row.clipped) or not row.clipped:
            continue
        result = "They were held to it."
        if pd.notna(row.distance):  # Only imported images have a distance.
            result = "It is not counted as a transfer attack."
        yield f"{row.attack} from {row.source}", f"{row.clipped:.3g}% of its images. {result}"


def gaps(results: Results) -> list[str]:
    """Say what was planned and is missing from the figures."""
    found = list(results.facts.doubts or ())
    for path, check in results.checks.items():
        if check.get("failed") and path.startswith("models/"):
            key = f"sources.{path.removeprefix('models/')}.train.learning_rate"
            found.append(
                f"{path} did not learn the task, so it is left out. "
                f"Try a lower {key}, in the study or with an audit's --set."
            )
    overstepping = {}
    for scores in results.predictions.values():
        for cell in scores.cells:
            if cell.distance is not None and 0 < (cell.clipped or 0) < FEW_BEYOND:
                overstepping[cell.source] = (
                    f"{cell.source} is left out, since a few of its images exceed the budget. Clip them."
                )
    return [*found, *overstepping.values()]


def _answered_right(scores: Predictions, cell: int) -> np.ndarray:
    return 1.0 * (scores.outcomes(cell) == "right")


def _beats_noise(scores: Predictions) -> bool:
    """Whether an attack with a gradient leaves clearly less than random noise, or than the clean images."""
    controls = [0]
    attacks = []
    for number in scores.transfer_cells():
        if scores.cells[number].attack == "noise":
            controls.append(number)
        elif scores.cells[number].stuck < 100:
            attacks.append(number)
    if not attacks:
        return False
    control = min(controls, key=scores.accuracy)
    attack = min(attacks, key=scores.accuracy)
    if clearly_above(scores.correct[control], scores.correct[attack]):
        return True
    if not scores.abstention:
        return False
    # An attack that turns right answers into refusals has reached the model too.
    under_control = min((_answered_right(scores, cell) for cell in controls), key=np.mean)
    under_attack = min((_answered_right(scores, cell) for cell in attacks), key=np.mean)
    return clearly_above(under_control, under_attack)


def _looks_masked(name: str, scores: Predictions) -> bool:
    """Whether the model masks its gradients, or one of the sources that it has met does."""
    alone = {name: scores}
    return any(masking_defenses(alone)) or any(masking_sources(source_cells(alone)))


def _looks_learnt(results: Results, name: str) -> bool:
    """Whether the model does far better on the images that `--harden` trains on when it splits a folder.

    That shows in a service or a converted file too, which have lost the record of their training images.
    A model that was fine-tuned here met no test image, so it goes by the model that it started from.
    """
    if not results.clean:
        return False
    scores = results.predictions.get(results.facts.root(name), results.predictions[name])
    if len(results.checksums) != len(scores.labels):
        return False
    is_training = lots_of(results.checksums) >= AUDIT_TEST_SHARE
    for cell in (0, *scores.transfer_cells()):
        is_right = scores.correct[cell] > 0.5
        table = [[np.sum(side & is_right), np.sum(side & ~is_right)] for side in (is_training, ~is_training)]
        # The level is stricter, since nearly all the models that get this test are innocent.
        if fisher_exact(table, alternative="greater").pvalue < BY_CHANCE / 10:
            return True
    return False


def doubts(results: Results, name: str) -> list[str]:
    """List the keys of `DOUBTS` that hold of one model, whatever the other models' figures are."""
    scores = results.predictions[name]
    holds = {
        "too-weak": not _beats_noise(scores),
        "no-ancestor": name in results.facts.no_ancestor,
        "incomplete": bool(gaps(results)),
        "masking": _looks_masked(name, scores),
        "learnt": _looks_learnt(results, name),
    }
    return [kind for kind in DOUBTS if holds[kind]]
