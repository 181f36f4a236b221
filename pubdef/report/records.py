"""The verdict for other programs and documents: a JUnit file for CI, and a section of a model card."""

from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from pubdef.report.console import LADDER
from pubdef.report.sanity_checks import DOUBTS
from pubdef.report.tables import escape, markdown, readable
from pubdef.study.facts import Facts

CHECKS = {
    "too-weak": "an attack beats noise",
    "no-ancestor": "the ancestor is known",
    "incomplete": "every planned source ran",
    "masking": "gradients are not masked",
    "learnt": "the model shows no sign of training on the test images",
}


def _add_suite(root: ElementTree.Element, name: str, faults: Mapping[str, str | None], gated: bool) -> None:
    """`faults` holds, for each check, why it fails."""
    totals = {"tests": len(faults), "errors": 0, "failures": 0, "skipped": 0}
    totals["failures" if gated else "skipped"] = sum(map(bool, faults.values()))
    suite = ElementTree.SubElement(root, "testsuite", {k: str(n) for k, n in totals.items()}, name=name)
    for check, fault in faults.items():
        case = ElementTree.SubElement(suite, "testcase", classname=f"pubdef.{name}", name=check)
        if fault:
            ElementTree.SubElement(case, "failure" if gated else "skipped", message=fault)


def junit(verdict: Mapping[str, Any]) -> str:
    """A suite for each model that the gate holds. With no threshold nothing fails: faults are skipped."""
    root = ElementTree.Element("testsuites", name="pubdef")
    gated = verdict["fail_below"] is not None
    if verdict["provisional"]:
        _add_suite(root, "search", {"the search has ended": "this verdict is provisional"}, gated)
    for name in verdict["judged"]:
        row = verdict["defenses"][name]
        faults = {"the worst case clears the threshold": row["shortfall"] if gated else "no threshold"}
        for doubt, fault in DOUBTS.items():
            faults[CHECKS[doubt]] = fault if doubt in row["doubts"] else None
        _add_suite(root, name, faults, gated)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def model_card(verdict: Mapping[str, Any], facts: Facts, abstention: pd.DataFrame) -> str:
    """`abstention` is the table of that name."""
    rows = verdict["defenses"]
    figures = pd.DataFrame(
        {"model": name, **{LADDER[key]: row[key] for key in LADDER}} for name, row in rows.items()
    )
    setting = (
        f"Measured on {verdict['date']} with PubDef {verdict['version']}, on {verdict['data']['images']:,} "
        f"test images of {verdict['data']['name']}, at ε = {facts.threat}: {facts.threat.meaning}."
    )
    gate = [f"The gate is {verdict['fail_below']:g}%.", *verdict["reasons"]] if verdict["reasons"] else []
    models = (
        f"{name}: {row['model']['name']}, SHA-256 {row['model']['sha256']}" for name, row in rows.items()
    )
    outcomes = []
    if len(abstention):
        outcomes.append(markdown(readable(abstention, 1), "Answers (%) of the models that abstain:").strip())
    paragraphs = [
        "## Robustness to transfer attacks",
        *(escape(text) for text in (setting, " ".join(gate)) if text),
        markdown(
            readable(figures.dropna(axis=1, how="all"), 1), "Accuracy (%), by what the attacker has:"
        ).strip(),
        *outcomes,
        escape(" ".join(verdict["summary"])),
        "\n".join(f"- {escape(line)}" for line in models),
        *(escape(f"Warning: {warning}") for warning in verdict["warnings"]),
        "The figures cover the attacks that were run, and are no certificate.",
    ]
    return "\n\n".join(paragraphs) + "\n"
