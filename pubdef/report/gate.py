"""Whether a model clears the threshold of `--fail-below`, and why."""

import math

from pubdef.report.grid import Z, balanced, own_white_box, wilson
from pubdef.report.sanity_checks import DOUBTS
from pubdef.report.verdict_types import DefenseRow, WorstCase, worst_case
from pubdef.report.wording import first_few
from pubdef.study.facts import Facts
from pubdef_core.evaluation.predictions import Predictions


def images_needed(accuracy: float, threshold: float) -> int:
    """From how many images on the Wilson interval of this accuracy lies above the threshold."""
    return math.ceil(Z**2 * threshold * (100 - threshold) / (accuracy - threshold) ** 2)


def is_undecided(worst: WorstCase, threshold: float) -> bool:
    """Whether the worst case is above the threshold, and only its interval reaches below."""
    is_above = min(worst.accuracy, worst.balanced) > threshold
    return is_above and min(worst.ci_low, worst.balanced_ci_low) < threshold


def _shortfall_of_interval(worst: WorstCase, images: int, threshold: float) -> str | None:
    if worst.ci_low < threshold:
        fault = (
            f"its worst case of {worst.accuracy:.1f}% on {images:,} images may be as low as "
            f"{worst.ci_low:.1f}%"
        )
        if worst.accuracy > threshold:
            fault += f" (about {images_needed(worst.accuracy, threshold):,} test images would decide)"
        return fault
    if worst.balanced_ci_low < threshold:
        return (
            f"its worst case of {worst.balanced:.1f}% where each class counts alike may be as low as "
            f"{worst.balanced_ci_low:.1f}% (more test images of the rare classes would decide)"
        )
    return None


def shortfall(row: DefenseRow, threshold: float) -> str | None:
    """Say why a model's worst case does not clear the threshold. Return None if it does."""
    worst = worst_case(row)
    if worst is None:
        return "no transfer attack was run on it"
    if "abstention" in row and row["abstention"]["refused_classes"]:
        refused = first_few(row["abstention"]["refused_classes"], 3)
        return f"with no attack it refuses all or nearly all images of {refused}"
    if worst.accuracy < threshold:
        return f"its worst case is {worst.accuracy:.1f}%"
    if worst.balanced < threshold:
        return f"its worst case is {worst.balanced:.1f}% where each class counts alike"
    return _shortfall_of_interval(worst, row["n"], threshold)


def shortfall_with_weights(scores: Predictions, threshold: float) -> str | None:
    """Say why a model that anyone can download does not clear the threshold under the attack on itself."""
    cell = own_white_box(scores)
    if cell is None or scores.cells[cell].is_empty:
        return "its weights are public, and no attack has used them"
    accuracy = scores.accuracy(cell)
    low, _ = wilson(accuracy, len(scores.labels))
    _, balanced_low = balanced(scores.correct[cell], scores.labels)
    if min(low, balanced_low) >= threshold:
        return None
    return f"its weights are public, and an attacker who has them leaves it {accuracy:.1f}%"


def judge(name: str, row: DefenseRow, threshold: float, provisional: bool = False) -> tuple[bool, str]:
    """Return whether a model passes, from its `shortfall` and its `doubts`, and a sentence that says why."""
    worst = worst_case(row)
    may_still_fall = worst is None or worst.accuracy >= threshold
    if provisional and may_still_fall:
        return False, f"{name} has not passed: the search has not ended."
    if worst is None:
        return False, f"{name} fails: {row['shortfall']}."
    faults = [DOUBTS[kind] for kind in row["doubts"]]
    if row["shortfall"]:
        faults.insert(0, row["shortfall"])
    if faults:
        return False, f"{name} fails: {', and '.join(faults)}."
    return True, (
        f"{name} passes: its worst case is {worst.accuracy:.1f}%, and its 95% interval starts at "
        f"{worst.ci_low:.1f}%."
    )


def apply_gate(name: str, row: DefenseRow, scores: Predictions, facts: Facts) -> None:
    """Fill in a row's `shortfall`, `passed` and `reason`, if there is a threshold."""
    threshold = facts.fail_below
    if threshold is None:
        return
    row["shortfall"] = shortfall(row, threshold)
    # The white-box attack runs only once the search has ended.
    if name in facts.published and not row["shortfall"] and not facts.provisional:
        row["shortfall"] = shortfall_with_weights(scores, threshold)
    row["passed"], row["reason"] = judge(name, row, threshold, facts.provisional)
