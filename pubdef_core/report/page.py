"""The job that writes `report.html`: one page that needs no other file, no network and no script."""

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from pubdef_core.data.stores import ImageStore
from pubdef_core.evaluation.grid import wilson
from pubdef_core.evaluation.published import published
from pubdef_core.evaluation.selection import RECORD
from pubdef_core.report import shading
from pubdef_core.report.console import LADDER
from pubdef_core.report.examples import examples
from pubdef_core.report.games import shown_attacks
from pubdef_core.report.results import Results, Sweep
from pubdef_core.report.tables import MISSING, readable, write_text
from pubdef_core.report.verdict import all_cautions, verdict
from pubdef_core.study.facts import Facts

GALLERIES = 3
HEADINGS = {
    "paper_worst": "worst, paper's attacks",
    "worst": "worst, all attacks",
    "attacked": "under its strongest attack",
    "ci_low": "95% from",
    "ci_high": "to",
    "target_hit": "read as the target class",
}
GROUP_NAMES = {"linf": "ℓ∞", "l2": "ℓ2"}


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("pubdef_core.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": lambda value: MISSING if pd.isna(value) else f"{value:z.1f}",
        "heading": lambda column: HEADINGS.get(column, column.replace("_", " ")),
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


def render(
    results: Results, clean: ImageStore, games: Mapping[str, Any], selections: Mapping[str, Any], plot: bytes
) -> str:
    facts, tables = results.facts, results.tables
    ranked = (
        tables["summary"].sort_values(["worst", "clean"], ascending=False, kind="stable").to_dict("records")
    )
    rivals = [row for row in ranked if pd.notna(row["worst"])]
    transfer = tables["grid"][tables["grid"]["threat"] == "transfer"]
    paper_game = published("game", facts.paper or "").query("row == 'equilibrium'")["value"]
    return (
        _environment()
        .get_template("report.html")
        .render(
            facts=facts,
            tables=tables,
            predictions=results.predictions,
            task=clean.task,
            ranked=ranked,
            verdict=verdict(results),
            ladder=LADDER,
            plot=base64.b64encode(plot).decode(),
            counts=transfer[["source", "attack"]].nunique().to_dict(),
            cautions=all_cautions(results),
            targeted=tables["grid"].dropna(subset="target_hit"),
            imported=tables["grid"].dropna(subset="distance"),
            queries=tables["grid"][tables["grid"]["threat"] == "query"],
            games=games,
            paper_game=next(iter(paper_game), None),
            selections=selections,
            galleries=_galleries(results, rivals, clean),
        )
    )


def write_page(
    path: Path,
    *,
    facts: Facts,
    predictions: Mapping[str, Path],
    checks: Sequence[Path],
    models: Mapping[str, Path],
    games: Mapping[str, Path],
    images: Path,
    queries: Sequence[Path] = (),
    sweep: Sweep = (),
) -> None:
    records = {name: model / RECORD for name, model in models.items() if (model / RECORD).exists()}
    solved, selections = (
        {name: json.loads(file.read_bytes()) for name, file in files.items()} for files in (games, records)
    )
    results = Results.read(facts, predictions, checks, queries, sweep)
    plot = (path.parent / "tables/epsilon.png").read_bytes() if sweep else b""
    write_text(path, render(results, ImageStore(images), solved, selections, plot))
