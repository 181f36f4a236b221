"""Puts the verdict together. The terminal, `verdict.json`, the page and `audit` all show this one."""

from collections.abc import Mapping
from datetime import date
from typing import Any, cast

import pandas as pd

from pubdef.report import abstention, summary, versions
from pubdef.report.advice import next_step
from pubdef.report.classes import weakest_classes
from pubdef.report.diagnostics import diagnostics
from pubdef.report.gate import apply_gate
from pubdef.report.results import Results
from pubdef.report.sanity_checks import doubts
from pubdef.report.verdict_types import Change, DataRecord, DefenseRow, Figures, Verdict
from pubdef_core import __version__


def _figures(summary_row: Mapping[str, Any]) -> Figures:
    """Take a defense's figures from its row of the summary, with None in the place of NaN."""
    figures = dict.fromkeys(Figures.__annotations__)
    for key in figures:
        if pd.notna(summary_row[key]):
            figures[key] = summary_row[key]
    return cast(Figures, figures)


def _row(results: Results, name: str, figures: Figures) -> DefenseRow:
    scores = results.predictions[name]
    doubted = doubts(results, name)
    row: DefenseRow = {
        **figures,
        "model": results.model_record(name),
        "weakest_classes": weakest_classes(scores),
        "doubts": doubted,
        "trusted": not doubted,
        "shortfall": None,
        "passed": None,
        "reason": None,
    }
    if scores.abstention:
        row["abstention"] = abstention.figures(scores)
    apply_gate(name, row, scores, results.facts)
    return row


def _sentences(results: Results, rows: Mapping[str, DefenseRow], changes: list[Change]) -> list[str]:
    """Sum the figures up. Where a user compares models of their own, that comparison comes first."""
    compared = list(versions.sentences(results, changes))
    usual = list(summary.sentences(results, rows))
    if changes:
        return compared + usual
    return usual + compared


def verdict(results: Results) -> Verdict:
    facts = results.facts
    rows = {}
    for summary_row in results.tables["summary"].to_dict("records"):
        name = summary_row["defense"]
        rows[name] = _row(results, name, _figures(summary_row))

    wanted = [*facts.methods, *facts.awaited]
    if facts.judged:
        wanted = [facts.judged]
    judged = {name: rows[name] for name in wanted if name in rows}
    awaited = [name for name in wanted if name not in rows]
    reasons = [row["reason"] for row in judged.values() if row["reason"]]
    passed = None
    if facts.fail_below is not None:
        passed = not awaited and all(row["passed"] for row in judged.values())
        reasons += [f"{name} has not passed: it has no figure yet." for name in awaited]

    changes = versions.changes(results)
    data = DataRecord(name=facts.data_name, images=results.test_images, sha256=None)
    if results.clean:
        data["sha256"] = results.clean.attributes["digest"]
    return Verdict(
        defenses=rows,
        summary=_sentences(results, rows, changes),
        changes=changes,
        provisional=facts.provisional,
        trusted=not awaited and all(row["trusted"] for row in judged.values()),
        fail_below=facts.fail_below,
        judged=list(judged),
        passed=passed,
        reasons=reasons,
        warnings=[str(diagnostic) for diagnostic in diagnostics(results)],
        advice=next_step(results, rows, judged, passed),
        data=data,
        epsilon=facts.epsilon,
        norm=facts.norm,
        date=date.today().isoformat(),
        version=__version__,
    )
