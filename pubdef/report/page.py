"""Fills the templates of `report.html`: one page that needs no other file, no network and no script."""

import base64
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from pubdef.report import classes, comparison, shading
from pubdef.report.console import measured_attackers
from pubdef.report.diagnostics import diagnostics
from pubdef.report.examples import Example, examples
from pubdef.report.grid import wilson
from pubdef.report.published import published
from pubdef.report.results import Results
from pubdef.report.tables import MISSING, readable
from pubdef.report.verdict import verdict
from pubdef_core.evaluation.predictions import Scored

GALLERIES = 3
LISTED = 300
"""The most files in one list."""
HEADINGS = {
    "worst": "worst, all attacks",
    "attacked": "under its strongest attack",
    "ci_low": "95% from",
    "ci_high": "to",
    "p_value": "p",
    "target_hit": "read as the target class",
}
"""The columns whose heading is not simply their name."""
GROUP_NAMES = {"linf": "ℓ∞", "l2": "ℓ2"}


class Gallery(NamedTuple):
    """Some images of a defense's worst cell."""

    defense: str
    cell: Scored
    examples: list[Example]


def _figure(value: float | None) -> str:
    if pd.isna(value):
        return MISSING
    return f"{value:z.1f}"


@cache  # It keeps the compiled templates, and audit() renders the page after every rung.
def _environment(attacks_counted: str) -> Environment:
    headings = HEADINGS | {"paper_worst": f"worst, {attacks_counted}"}
    environment = Environment(
        loader=PackageLoader("pubdef.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = _figure
    environment.filters["heading"] = lambda column: headings.get(column, column.replace("_", " "))
    environment.filters["group"] = lambda group: GROUP_NAMES.get(group, group)
    environment.tests["known"] = pd.notna
    environment.globals.update(readable=readable, wilson=wilson, shading=shading)
    return environment


def _galleries(results: Results, ranked: Sequence[str]) -> list[Gallery]:
    """Show the worst cells of the best defense, of the weakest, and then of the next best."""
    if not (results.facts.show_images and results.clean):
        return []
    attacked = [name for name in ranked if results.predictions[name].transfer_cells()]
    if len(attacked) > 2:
        weakest = attacked.pop()
        attacked.insert(1, weakest)
    found = []
    for name in attacked[:GALLERIES]:
        scores = results.predictions[name]
        worst = scores.worst_cell() or 0
        shown = examples(scores, worst, results.clean)
        if shown:
            found.append(Gallery(name, scores.cells[worst], shown))
    return found


def _images_of(results: Results, name: str) -> pd.DataFrame:
    return results.images[results.images["defense"] == name]


def _mistakes(results: Results, name: str) -> pd.DataFrame:
    return classes.mistakes_frame(results.predictions[name], _images_of(results, name))


def _failing(results: Results, name: str) -> pd.DataFrame:
    return classes.failing_frame(_images_of(results, name))


def _answers_on(results: Results, name: str, files: Sequence[str]) -> pd.DataFrame:
    images = _images_of(results, name)
    return images.loc[images["file"].isin(files), classes.FILE_COLUMNS]


def _differences(results: Results, name: str, other: str) -> pd.DataFrame:
    table = results.tables["differences"]
    rows = table[(table["defense"] == name) & (table["compared_with"] == other)]
    return rows.drop(columns=["defense", "compared_with"])


def _published_game_value(paper: str | None) -> float | None:
    values = published("game", paper or "").query("row == 'equilibrium'")["value"]
    return next(iter(values), None)


def render(
    results: Results,
    *,
    games: Mapping[str, Any],
    shown_attacks: Callable[[Any], list[str]],
    selections: Mapping[str, Any],
    plots: Mapping[str, bytes],
) -> str:
    """Return the page.

    `games` are the solved games, and `shown_attacks` picks the columns of one. `selections` say how each
    tuned defense was chosen, and `plots` are PNG files.
    """
    assert results.clean is not None
    facts = results.facts
    tables = results.tables
    grid = tables["grid"]
    transfer = grid[grid["threat"] == "transfer"]
    ranked = tables["summary"].sort_values(["worst", "clean"], ascending=False, kind="stable")
    found = verdict(results)
    attacks_counted = comparison.attacks_counted(facts)
    template = _environment(attacks_counted).get_template("report.html")
    return template.render(
        facts=facts,
        task=results.clean.task,
        verdict=found,
        diagnostics=diagnostics(results),
        tables=tables,
        predictions=results.predictions,
        ranked=ranked.to_dict("records"),
        attackers=measured_attackers(found),
        counts=transfer[["source", "attack"]].nunique().to_dict(),
        raced=transfer["n"].min() < results.test_images,
        plots={name: base64.b64encode(plot).decode() for name, plot in plots.items()},
        galleries=_galleries(results, list(ranked["defense"])),
        mistakes=partial(_mistakes, results),
        failing=partial(_failing, results),
        answers_on=partial(_answers_on, results),
        differences=partial(_differences, results),
        listed=LISTED,
        targeted=grid.dropna(subset="target_hit"),
        imported=grid.dropna(subset="distance"),
        queries=grid[grid["threat"] == "query"],
        selections=selections,
        games=games,
        shown_attacks=shown_attacks,
        paper_game=_published_game_value(facts.paper),
        attacks_counted=attacks_counted,
        departures=comparison.departures(tables["table-1"], facts, results.test_images),
    )
