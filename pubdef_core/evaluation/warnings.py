"""Signs that a figure cannot be taken at face value, in plain words."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pubdef_core.evaluation.grid import own_white_box, source_cells
from pubdef_core.evaluation.predictions import Predictions, Scored
from pubdef_core.evaluation.significance import clearly_above

DECOY_GAP = 5.0
"""Points below the paper's attacks at which a decoy attack is worth a warning."""
STUCK = 5.0
"""The percentage of images without a gradient from which a model counts as masking it."""
SURVIVING = {"linf": 0.95, "l2": 0.95}
"""The share of a source's clean accuracy above which an attack failed. Robust sources resist by design."""
SURVIVING_ELSEWHERE = 0.5


@dataclass(frozen=True)
class Caution:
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
                f"{scores.accuracy(low):.1f}% under {_named(scores.cells[low])}, where the paper's attacks "
                f"leave {scores.accuracy(high):.1f}%."
            )
            yield name, finding


def _masking_defenses(predictions: Mapping[str, Predictions]) -> Iterator[tuple[str, str]]:
    for name, scores in predictions.items():
        own, worst = own_white_box(scores), scores.worst_cell()
        if own is None:
            continue
        signs = []
        if (stuck := scores.cells[own].stuck) >= STUCK:
            signs.append(f"It gives no gradient on {stuck:.0f}% of the images.")
        comparisons = len(scores.transfer_cells())
        if worst is not None and clearly_above(scores.correct[own], scores.correct[worst], comparisons):
            signs.append(
                f"White-box PGD leaves {scores.accuracy(own):.1f}%, and {_named(scores.cells[worst])} only "
                f"{scores.accuracy(worst):.1f}%."
            )
        if signs:
            yield name, " ".join(signs)


def _masking_sources(cells: Mapping[str, list[Scored]]) -> Iterator[tuple[str, str]]:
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
        if old is not None and new is not None and clearly_above(before.correct[old], after.correct[new], 1):
            yield name, f"{after.accuracy(new):.1f}% at worst; {origin} has {before.accuracy(old):.1f}%."


def cautions(
    predictions: Mapping[str, Predictions],
    source_accuracies: Mapping[str, float],
    decoys: Collection[str],
    origins: Mapping[str, str],
) -> list[Caution]:
    """The gravest first. `source_accuracies` are on clean images; `decoys` and `origins` are `Facts`'."""
    sources = source_cells(predictions)
    found = [
        Caution(
            "setback",
            "Fine-tuning made a model weaker",
            "Keep the model that it started from, or train for longer at a lower learning rate.",
            dict(_setbacks(predictions, origins)),
        ),
        Caution(
            "decoy-gap",
            "The paper's attacks overstate a defense",
            "An attacker who starts from a wrong label, a decoy, does far more harm at no extra cost. "
            "Go by the worst case over all attacks.",
            dict(_decoy_gaps(predictions, decoys)),
        ),
        Caution(
            "leaking",
            "Label leaking",
            "The model is right more often under attack than on clean images, so it reads the label from the "
            "perturbation. An attacker can forge that signal. pubdef-hardened trains against this.",
            dict(_leaking(predictions)),
        ),
        Caution(
            "masking",
            "Masked gradients",
            "Gradients do not lead to these models' mistakes. Attacks computed on them are weaker than they "
            "should be, so the accuracies under those attacks are too high.",
            dict(_masking_defenses(predictions)) | dict(_masking_sources(sources)),
        ),
        Caution(
            "failing",
            "Some attacks fail on their own source",
            "Those cells say little about a defense, and more steps may help. Adversarially trained sources "
            "resist by design, and are listed only where an attack had almost no effect.",
            dict(_failures(sources, source_accuracies)),
        ),
    ]
    found = [caution for caution in found if caution.findings]
    transfer = [scores.cells[n] for scores in predictions.values() for n in scores.transfer_cells()]
    transfer += [early.cell for scores in predictions.values() for early in scores.stopped]
    if transfer and not any(cell.attack in decoys for cell in transfer):
        meaning = (
            "A model trained on stored attacks can learn to read the label from the perturbation. Only an "
            "attack that starts from a wrong label exposes that. Add mpgd-decoy-runner-up to the attacks."
        )
        found.insert(0, Caution("no-decoy", "No decoy attack was run", meaning, {}))
    return found
