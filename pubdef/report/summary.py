"""The sentences that sum the figures up. They are about one model, and mention the others beside it."""

from collections.abc import Iterator, Mapping

from pubdef.report import abstention, price
from pubdef.report.console import accuracies
from pubdef.report.results import Results
from pubdef.report.sanity_checks import gains_over
from pubdef.report.verdict_types import DefenseRow, WorstCase, worst_case
from pubdef.study.facts import Facts
from pubdef.study.ladder import FLOOR

NOTABLE = 1.0
"""Points by which the class-balanced figures must differ from the plain ones to be given too."""
Rows = Mapping[str, DefenseRow]


def _ranked(rows: Rows) -> dict[str, WorstCase]:
    """Return the worst case of each model that has one, from the highest down. Clean accuracy breaks ties."""
    found = {}
    for name, row in rows.items():
        worst = worst_case(row)
        if worst:
            found[name] = worst
    order = sorted(found, key=lambda name: (found[name].accuracy, rows[name]["clean"]), reverse=True)
    return {name: found[name] for name in order}


def _headline(name: str, row: DefenseRow, worst: WorstCase, is_best: bool) -> str:
    subject = name
    if is_best:
        subject = f"{name} holds up best. It"
    result = f"gets {worst.accuracy:.1f}% of the images right"
    if "abstention" in row:
        result = f"keeps {worst.accuracy:.1f}% of the images"
    return (
        f"Against attacks from public models, {subject} {result} at worst (95% interval "
        f"{worst.ci_low:.0f} to {worst.ci_high:.0f}), and {row['clean']:.1f}% with no attack."
    )


def _worst_attack(worst: WorstCase, facts: Facts) -> str:
    method, _, steps = worst.attack.partition("@")
    how = facts.attack_words.get(method, "an attack")
    if steps:
        how += f" for {steps} steps"
    where = facts.source_words.get(worst.source, "several sources at once")
    return f"That attack is made on {where} ({worst.source}), by {how} ({worst.attack})."


def _class_balanced(name: str, row: DefenseRow, worst: WorstCase) -> Iterator[str]:
    gap = max(abs(worst.balanced - worst.accuracy), abs(row["balanced"] - row["clean"]))
    if gap >= NOTABLE:
        yield (
            f"Where each class counts alike, {name} gets {worst.balanced:.1f}% at worst, "
            f"and {row['balanced']:.1f}% with no attack."
        )


def _runner_up(results: Results, first: str, second: str, accuracy: float) -> str:
    sentence = f"Next comes {second} at {accuracy:.1f}%"
    # The order came from these same images, so the test is two-sided.
    if not gains_over(results, first, second, comparisons=2):
        sentence += ", which these test images cannot tell apart from it"
    return f"{sentence}."


def _against(attacker: str, figure: str, name: str, rows: Rows) -> Iterator[str]:
    """Give one model's `figure` if it was measured, and name the model that does best by it."""
    known = {}
    for other, row in rows.items():
        accuracy = accuracies(row)[figure]
        if accuracy is not None:
            known[other] = accuracy
    if name not in known:
        return
    sentence = f"Against an attacker {attacker}, {name} keeps {known[name]:.1f}%"
    best = max(known, key=lambda other: known[other])
    if known[best] > known[name]:
        sentence += f", and {best} does best with {known[best]:.1f}%"
    yield f"{sentence}."


def _stronger_attackers(name: str, rows: Rows, facts: Facts) -> Iterator[str]:
    twin_adds_nothing = rows[name]["twin_worst"] == rows[name]["worst"]
    if not (twin_adds_nothing and facts.is_audit):  # An audit's worst case counts the twin already.
        yield from _against("who trains a twin", "twin_worst", name, rows)
    yield from _against("who has the weights", "white_box", name, rows)
    if twin_adds_nothing and not facts.is_audit:
        yield "Its twin does no better than public models, though one trained on more images might."


def _extent_of_search(results: Results, name: str, worst: WorstCase) -> Iterator[str]:
    """Say how far the attacker went against one model, and with what."""
    facts = results.facts
    scores = results.predictions[name]
    sources = {cell.source for cell in scores.cells} | {early.cell.source for early in scores.stopped}
    if facts.is_audit and not sources.isdisjoint(facts.fine_tuned):
        yield (
            f"The attacker trained sources on {facts.attacker_images:,} labelled images. "
            "One who has more does better."
        )
    if facts.provisional:
        yield "This verdict is provisional. The search has not ended, so the worst case can still fall."
    elif facts.staged and 0 < worst.accuracy <= FLOOR:
        yield f"The search ends at {FLOOR:g}% or below, so a stronger attack may leave even less."


def _weakest_classes(row: DefenseRow) -> Iterator[str]:
    listed = [
        f"{weak['class']} (from {weak['clean']:.0f}% to {weak['worst']:.0f}%)"
        for weak in row["weakest_classes"]
    ]
    if listed:
        yield f"The classes that suffer most are {', '.join(listed)}."


def _ancestors(facts: Facts) -> Iterator[str]:
    for name, ancestor in facts.ancestors.items():
        if not ancestor:
            continue
        if name in (facts.services or ()):  # It shows no weights to check that by.
            yield f"The ancestor of {name} is said to be the public backbone {ancestor}."
        else:
            yield f"The ancestor of {name} is the public backbone {ancestor}."


def sentences(results: Results, rows: Rows) -> Iterator[str]:
    """Sum up the most robust model, or the judged one if there are several hardened ones to choose from."""
    facts = results.facts
    ranked = _ranked(rows)
    if not ranked:
        yield "There is no verdict: no attack in this study is a transfer attack."
        yield "Every source is the target itself or a leaked part of it, or every attack exceeds ε."
        return
    name, *others = ranked
    is_best = bool(others) and ranked[name].accuracy > ranked[others[0]].accuracy
    choice = results.tables["price"]
    if len(choice) and facts.judged in ranked:  # None of them is the best, since each has its price.
        name = str(facts.judged)
        is_best = False
    row = rows[name]
    worst = ranked[name]

    yield _headline(name, row, worst, is_best)
    yield _worst_attack(worst, facts)
    for each in ranked:
        if "abstention" in rows[each]:
            yield from abstention.sentences(each, results.predictions[each])
    yield from _class_balanced(name, row, worst)
    yield from price.sentences(choice)
    if others and choice.empty:
        yield _runner_up(results, name, others[0], ranked[others[0]].accuracy)
    yield from _stronger_attackers(name, rows, facts)
    yield from _extent_of_search(results, name, worst)
    if facts.is_audit:
        yield from _weakest_classes(row)
    yield from _ancestors(facts)
