"""The verdict as text. Snakemake's own process calls this, so it imports nothing heavy."""

import json
from collections.abc import Mapping
from pathlib import Path
from textwrap import fill
from typing import Any

VERDICT = "tables/verdict.json"
HARDEN = "If that is too low, run `pubdef audit` with --harden, on the torch model and its training images."
LONGEST_SOURCE = 45
LADDER = {
    "clean": "no attack",
    "worst": "public models",
    "twin_worst": "a twin",
    "per_image_worst": "a few tries",
    "white_box": "white box",
}
"""The attackers, from the weakest to the strongest."""
ABSTENTION = {"clean": LADDER["clean"], "attacked": LADDER["worst"], "white_box": LADDER["white_box"]}
"""Those under whom the answers of a model that abstains are counted as right, refused and wrong."""


def _shortened(source: str) -> str:
    return source if len(source) <= LONGEST_SOURCE else f"{source.count('+') + 1} source(s)"


def _table(defenses: Mapping[str, Mapping[str, Any]]) -> list[str]:
    shown = [
        key for key in LADDER if key == "worst" or any(row[key] is not None for row in defenses.values())
    ]
    rows = [["defense", *(LADDER[key] for key in shown), "worst cell"]]
    for name, row in defenses.items():
        cell = (
            "no transfer attack"
            if row["worst"] is None
            else f"{row['worst_attack']} from {_shortened(row['worst_source'])}"
        )
        rows.append([name, *("-" if row[key] is None else f"{row[key]:.1f}" for key in shown), cell])
    first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths), last]) for name, *cells, last in rows
    ]


def _outcomes(defenses: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """A second table, if any model abstains."""
    rows = {}
    for name, row in defenses.items():
        for key, attacker in ABSTENTION.items():
            if shares := row.get("abstention", {}).get(key):
                rows[f"{name}, {attacker}"] = [f"{share:.1f}" for share in shares.values()]
    if not rows:
        return []
    rows = {"answers (%)": ["right", "refused", "wrong"]} | rows
    width = max(map(len, rows))
    return ["", *(name.ljust(width) + "".join(cell.rjust(9) for cell in row) for name, row in rows.items())]


def in_words(verdict: Mapping[str, Any]) -> str:
    images = next(iter(verdict["defenses"].values()))["n"]
    accuracy = "Provisional accuracy" if verdict.get("provisional") else "Accuracy"
    heading = f"{accuracy} (%) on {images} test images, by what the attacker has:"
    table = "\n".join([heading, "", *_table(verdict["defenses"]), *_outcomes(verdict["defenses"])])
    paragraphs = [
        " ".join(verdict["summary"]),
        *(f"Warning: {text}" for text in verdict["warnings"]),
    ]
    wrapped = (fill(p, 100, break_on_hyphens=False, break_long_words=False) for p in paragraphs)
    return "\n\n".join([table, *wrapped, f"Next step: {verdict['advice']}"])  # Its command stays whole.


def closing_words(results: Path, since: float = 0) -> str:
    """Nothing, unless the report has been written `since` that time."""
    page = results / "report.html"
    if not (page.exists() and (results / VERDICT).exists()) or page.stat().st_mtime < since:
        return ""
    return f"\n{in_words(json.loads((results / VERDICT).read_bytes()))}\n\nReport: {page.resolve()}"
