"""Writes `report.html`: one page that needs no other file, no network and no script."""

import base64
import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from pubdef.inputs.models.card import RECORD
from pubdef.report import comparison, shading
from pubdef.report.breakdowns import class_rows
from pubdef.report.console import LADDER
from pubdef.report.examples import examples
from pubdef.report.grid import wilson
from pubdef.report.published import published
from pubdef.report.results import Results, Sweep
from pubdef.report.sanity_checks import all_diagnostics
from pubdef.report.tables import MISSING, readable, write_text
from pubdef.report.verdict import verdict
from pubdef.study.facts import Facts
from pubdef_core.data.stores import ImageStore
from workflow_scripts.write_game import shown_attacks

GALLERIES = 3
LISTED = 300
"""The most files in one list."""
FILE_COLUMNS = ["file", "label", "clean_answer", "attacked_answer"]
HEADINGS = {
    "worst": "worst, all attacks",
    "attacked": "under its strongest attack",
    "ci_low": "95% from",
    "ci_high": "to",
    "p_value": "p",
    "target_hit": "read as the target class",
}
GROUP_NAMES = {"linf": "ℓ∞", "l2": "ℓ2"}


def _environment(facts: Facts) -> Environment:
    headings = HEADINGS | {"paper_worst": f"worst, {comparison.attacks_counted(facts)}"}
    environment = Environment(
        loader=PackageLoader("pubdef.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": lambda value: MISSING if pd.isna(value) else f"{value:z.1f}",
        "heading": lambda column: headings.get(column, column.replace("_", " ")),
        "group": lambda group: GROUP_NAMES.get(group, group),
    }
    environment.tests["known"] = pd.notna
    environment.globals.update(readable=readable, wilson=wilson, shading=shading, shown_attacks=shown_attacks)
    return environment


def _galleries(
    results: Results, rivals: Sequence[Mapping[str, Any]], clean: ImageStore
) -> list[dict[str, Any]]:
    """The worst cells of the best defense, the weakest, and then the next best."""
    found = []
    for row in [*rivals[:1], *rivals[1:][-1:], *rivals[1:-1]][:GALLERIES]:
        scores = results.predictions[row["defense"]]
        if shown := examples(scores, scores.worst_cell() or 0, clean):
            found.append({**row, "examples": shown})
    return found


def _wrong_under_attack(images: pd.DataFrame) -> pd.DataFrame:
    wrong = images["attacked_answer"] != images["label"]
    if "attacked_outcome" in images:
        wrong &= images["attacked_outcome"] != "refused"
    return images[wrong]


def _by_class(results: Results, name: str) -> pd.DataFrame:
    """The classes that fare worst come first, each with its commonest wrong answers under attack."""
    images, rows = results.images[results.images["defense"] == name], class_rows(results.predictions[name])
    wrong = _wrong_under_attack(images).groupby("label")["attacked_answer"]
    mistakes = {
        label: ", ".join(f"{answer} ({count})" for answer, count in answers.value_counts().head(3).items())
        for label, answers in wrong
    }
    frame = pd.DataFrame(rows).rename(columns={"n": "images", "worst": "under attack"})
    _, firsts = np.unique(results.predictions[name].labels, return_index=True)
    frame["class"] = images["label"].array[firsts]
    return frame.assign(mistaken_for=frame["class"].map(mistakes)).sort_values("under attack", kind="stable")


def _failing(results: Results, name: str) -> pd.DataFrame:
    """Those that the attack turned come before those that were wrong already."""
    images = results.images[results.images["defense"] == name].dropna(subset="attacked_answer")
    failing = _wrong_under_attack(images)
    order = (failing["clean_answer"] != failing["label"]).sort_values(kind="stable").index
    return failing.loc[order, FILE_COLUMNS]


def _rows_of(results: Results, name: str, files: Sequence[str]) -> pd.DataFrame:
    images = results.images
    return images.loc[(images["defense"] == name) & images["file"].isin(files), FILE_COLUMNS]


def render(
    results: Results, games: Mapping[str, Any], selections: Mapping[str, Any], plots: Mapping[str, bytes]
) -> str:
    facts, tables, clean = results.facts, results.tables, results.clean
    assert clean is not None
    ranked = (
        tables["summary"].sort_values(["worst", "clean"], ascending=False, kind="stable").to_dict("records")
    )
    rivals = [row for row in ranked if pd.notna(row["worst"])]
    transfer = tables["grid"][tables["grid"]["threat"] == "transfer"]
    paper_game = published("game", facts.paper or "").query("row == 'equilibrium'")["value"]
    return (
        _environment(facts)
        .get_template("report.html")
        .render(
            facts=facts,
            tables=tables,
            predictions=results.predictions,
            task=clean.task,
            ranked=ranked,
            verdict=verdict(results),
            ladder=LADDER,
            plots={name: base64.b64encode(plot).decode() for name, plot in plots.items()},
            by_class=partial(_by_class, results),
            failing=partial(_failing, results),
            newly_failing=partial(_rows_of, results),
            listed=LISTED,
            counts=transfer[["source", "attack"]].nunique().to_dict(),
            diagnostics=all_diagnostics(results),
            targeted=tables["grid"].dropna(subset="target_hit"),
            imported=tables["grid"].dropna(subset="distance"),
            queries=tables["grid"][tables["grid"]["threat"] == "query"],
            attacks_counted=comparison.attacks_counted(facts),
            departures=comparison.departures(tables["table-1"], facts, results.test_images),
            games=games,
            paper_game=next(iter(paper_game), None),
            selections=selections,
            galleries=_galleries(results, rivals, clean) if facts.show_images else [],
        )
    )


def write_report(results: Results, path: Path, games: Mapping[str, Path]) -> None:
    records = {name: model / RECORD for name, model in results.models.items() if (model / RECORD).exists()}
    selections = {name: json.loads(file.read_bytes()) for name, file in records.items()}
    solved = {name: json.loads(file.read_bytes()) for name, file in games.items()}
    plots = {file.stem: file.read_bytes() for file in path.parent.glob("tables/*.png")}
    write_text(path, render(results, solved, selections, plots))


def write_page(
    path: Path,
    *,
    facts: Facts,
    predictions: Mapping[str, Path],
    accuracies: Sequence[Path],
    models: Mapping[str, Path],
    games: Mapping[str, Path],
    images: Path,
    queries: Sequence[Path] = (),
    sweep: Sweep = (),
) -> None:
    write_report(Results.read(facts, predictions, accuracies, queries, sweep, models, images), path, games)
