"""The verdict as text. Snakemake's own process calls this, so it imports nothing heavy."""

import json
from collections.abc import Mapping
from pathlib import Path
from textwrap import fill
from typing import Any

from pubdef.report.verdict_types import AbstentionFigures, DefenseRow, Shares, Verdict, worst_case

VERDICT = "tables/verdict.json"
HARDEN = (
    "If the worst case is too low, run `pubdef audit` with --harden on the torch model and its training "
    "images."
)
LONGEST_SOURCE = 45
WIDTH = 100
ATTACKERS = {
    "clean": "no attack",
    "worst": "public models",
    "twin_worst": "a twin",
    "per_image_worst": "a few tries",
    "white_box": "white box",
}
"""The figures of a defense's row and their headings, from the weakest attacker to the strongest."""


def accuracies(row: DefenseRow) -> dict[str, float | None]:
    """Return a defense's accuracy against each of the `ATTACKERS`."""
    figures: Mapping[str, Any] = row
    return {key: figures[key] for key in ATTACKERS}


def measured_attackers(verdict: Verdict) -> dict[str, str]:
    """Return those of the `ATTACKERS` that some defense has met. `worst` is always among them."""
    measured = {"worst"}
    for row in verdict["defenses"].values():
        measured |= {key for key, accuracy in accuracies(row).items() if accuracy is not None}
    return {key: heading for key, heading in ATTACKERS.items() if key in measured}


def shares_by_attacker(figures: AbstentionFigures) -> dict[str, Shares]:
    """Return the outcomes of a model that abstains, by the heading of each attacker that it has met."""
    found = {"clean": figures["clean"], "worst": figures["attacked"], "white_box": figures["white_box"]}
    return {ATTACKERS[key]: shares for key, shares in found.items() if shares}


def _figure(accuracy: float | None) -> str:
    if accuracy is None:
        return "-"
    return f"{accuracy:.1f}"


def _worst_cell(row: DefenseRow) -> str:
    worst = worst_case(row)
    if worst is None:
        return "no transfer attack"
    if len(worst.source) > LONGEST_SOURCE:
        return f"{worst.attack} from {worst.source.count('+') + 1} source(s)"
    return f"{worst.attack} from {worst.source}"


def _accuracy_table(verdict: Verdict) -> list[str]:
    attackers = measured_attackers(verdict)
    rows = [["defense", *attackers.values(), "worst cell"]]
    for name, row in verdict["defenses"].items():
        figures = [_figure(accuracies(row)[key]) for key in attackers]
        rows.append([name, *figures, _worst_cell(row)])

    name_width, *widths, _ = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for name, *figures, cell in rows:
        aligned = [figure.rjust(width) for figure, width in zip(figures, widths, strict=True)]
        lines.append("  ".join([name.ljust(name_width), *aligned, cell]))
    return lines


def _outcome_table(verdict: Verdict) -> list[str]:
    """The lines of a second table, for the models that abstain. There are none if no model does."""
    rows = {}
    for name, row in verdict["defenses"].items():
        if "abstention" in row:
            for attacker, shares in shares_by_attacker(row["abstention"]).items():
                rows[f"{name}, {attacker}"] = [_figure(share) for share in shares.values()]
    if not rows:
        return []
    rows = {"answers (%)": ["right", "refused", "wrong"]} | rows
    width = max(map(len, rows))
    return [name.ljust(width) + "".join(cell.rjust(9) for cell in cells) for name, cells in rows.items()]


def _wrapped(paragraph: str) -> str:
    return fill(paragraph, WIDTH, break_on_hyphens=False, break_long_words=False)


def in_words(verdict: Verdict) -> str:
    """Lay the verdict out for a terminal."""
    subject = "Provisional accuracy" if verdict.get("provisional") else "Accuracy"
    images = next(iter(verdict["defenses"].values()))["n"]
    paragraphs = [
        f"{subject} (%) on {images} test images, by what the attacker has:",
        "\n".join(_accuracy_table(verdict)),
        "\n".join(_outcome_table(verdict)),
        _wrapped(" ".join(verdict["summary"])),
        *(_wrapped(f"Warning: {warning}") for warning in verdict["warnings"]),
        f"Next step: {verdict['advice']}",  # It is not wrapped, so that its command can be copied.
    ]
    return "\n\n".join(filter(None, paragraphs))


def read_verdict(results: Path) -> Verdict | None:
    """Read the verdict in a results folder, if it has one."""
    if not (results / VERDICT).exists():
        return None
    return json.loads((results / VERDICT).read_bytes())


def closing_words(results: Path, since: float = 0) -> str:
    """Return the verdict and the page's path, or "" if no report has been written `since` that time."""
    page = results / "report.html"
    if not page.exists() or page.stat().st_mtime < since:
        return ""
    verdict = read_verdict(results)
    if verdict is None:
        return ""
    return f"\n{in_words(verdict)}\n\nReport: {page.resolve()}"
