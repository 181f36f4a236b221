"""The verdict for other programs and documents: a JUnit file for CI, and a section of a model card."""

from collections.abc import Mapping
from xml.etree import ElementTree

import pandas as pd

from pubdef.report.console import ATTACKERS, accuracies
from pubdef.report.sanity_checks import DOUBTS
from pubdef.report.tables import escape, markdown, readable
from pubdef.report.verdict_types import DefenseRow, Verdict
from pubdef.study.facts import Facts

CLEARS = "the worst case clears the threshold"
CHECKS = {
    "too-weak": "an attack beats noise",
    "no-ancestor": "the ancestor is known",
    "incomplete": "every planned source ran",
    "masking": "gradients are not masked",
    "learnt": "the model shows no sign of training on the test images",
}
"""For each doubt, the name of the test that it fails."""


def _add_suite(root: ElementTree.Element, name: str, faults: Mapping[str, str | None], gated: bool) -> None:
    """Add a test for each key of `faults`. Its value says why the test fails, or is None."""
    tag = "failure" if gated else "skipped"
    tags = [tag for fault in faults.values() if fault]
    totals = {
        "tests": str(len(faults)),
        "errors": "0",
        "failures": str(tags.count("failure")),
        "skipped": str(tags.count("skipped")),
    }
    suite = ElementTree.SubElement(root, "testsuite", totals, name=name)
    for check, fault in faults.items():
        case = ElementTree.SubElement(suite, "testcase", classname=f"pubdef.{name}", name=check)
        if fault:
            ElementTree.SubElement(case, tag, message=fault)


def _faults(row: DefenseRow, gated: bool) -> dict[str, str | None]:
    """Map each check of one model to the reason why it fails, or to None."""
    faults = {CLEARS: row["shortfall"]}
    if not gated:
        faults[CLEARS] = "no threshold"
    faults |= dict.fromkeys(CHECKS.values())
    for doubt in row["doubts"]:
        faults[CHECKS[doubt]] = DOUBTS[doubt]
    return faults


def junit(verdict: Verdict) -> str:
    """Write a suite for each judged model. With no threshold, a test that would fail is skipped instead."""
    root = ElementTree.Element("testsuites", name="pubdef")
    gated = verdict["fail_below"] is not None
    if verdict["provisional"]:
        _add_suite(root, "search", {"the search has ended": "this verdict is provisional"}, gated)
    for name in verdict["judged"]:
        _add_suite(root, name, _faults(verdict["defenses"][name], gated), gated)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _table(frame: pd.DataFrame, caption: str) -> str:
    return markdown(readable(frame, 1), caption).strip()


def _accuracy_table(verdict: Verdict) -> str:
    rows = [{"model": name, **accuracies(row)} for name, row in verdict["defenses"].items()]
    frame = pd.DataFrame(rows).rename(columns=ATTACKERS).dropna(axis=1, how="all")
    return _table(frame, "Accuracy (%), by what the attacker has:")


def _list_of_models(verdict: Verdict) -> str:
    lines = []
    for name, row in verdict["defenses"].items():
        if row["model"]:
            lines.append("- " + escape(f"{name}: {row['model']['name']}, SHA-256 {row['model']['sha256']}"))
    return "\n".join(lines)


def model_card(verdict: Verdict, facts: Facts, abstention: pd.DataFrame) -> str:
    """Write a section for a model card, in Markdown. `abstention` is the table of that name."""
    setting = (
        f"Measured on {verdict['date']} with PubDef {verdict['version']}, on {verdict['data']['images']:,} "
        f"test images of {verdict['data']['name']}, at ε = {facts.threat}: {facts.threat.meaning}."
    )
    paragraphs = ["## Robustness to transfer attacks", escape(setting)]
    if verdict["reasons"]:
        paragraphs.append(escape(" ".join([f"The gate is {verdict['fail_below']:g}%.", *verdict["reasons"]])))
    paragraphs.append(_accuracy_table(verdict))
    if len(abstention):
        paragraphs.append(_table(abstention, "Answers (%) of the models that abstain:"))
    paragraphs.append(escape(" ".join(verdict["summary"])))
    paragraphs.append(_list_of_models(verdict))
    paragraphs += [escape(f"Warning: {warning}") for warning in verdict["warnings"]]
    paragraphs.append("The figures cover the attacks that were run, and are no certificate.")
    return "\n\n".join(paragraphs) + "\n"
