"""Writes the tables and the verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pubdef.report.file_names import PLOTS
from pubdef.report.records import junit, model_card
from pubdef.report.results import Results, Sweep
from pubdef.report.tables import FORMATS, write_csv, write_table, write_text
from pubdef.report.verdict import verdict
from pubdef.study.facts import Facts
from pubdef_core.files import write_json

SMALL_QUANTITIES = ("distortion", "epsilon")
"""These tables need more than one decimal."""


def _write_plots(results: Results, folder: Path) -> None:
    tables = results.tables
    if not (results.sweep or len(tables["effort"]) or len(tables["price"])):
        return
    from pubdef.report import figures  # Importing matplotlib takes a while.

    if results.sweep:
        figures.save_figure(figures.budget_curves(tables["epsilon"], results.facts), folder / "epsilon")
    if len(tables["effort"]):
        figures.save_figure(figures.effort_curves(tables["effort"]), folder / "effort")
    if len(tables["price"]):
        figures.save_figure(figures.price_curves(tables["price"]), folder / "price")


def write_tables(results: Results, folder: Path) -> None:
    """Write all of `tables/` but the games, and delete the tables and plots that no longer apply."""
    found = verdict(results)
    for plot in PLOTS:
        (folder / plot).unlink(missing_ok=True)
    for name, frame in results.tables.items():
        for suffix in FORMATS:
            (folder / f"{name}{suffix}").unlink(missing_ok=True)
        if len(frame):
            decimals = None if name in SMALL_QUANTITIES else 1
            write_table(frame, folder / name, results.caption(name), decimals=decimals)
    write_csv(results.images, folder / "images.csv")
    if not results.facts.provisional:
        _write_plots(results, folder)
    write_text(folder / "junit.xml", junit(found))
    write_text(folder / "model-card.md", model_card(found, results.facts, results.tables["abstention"]))
    write_json(folder / "verdict.json", found)


def tabulate(
    summary: Path,
    *,
    facts: Facts,
    predictions: Mapping[str, Path],
    accuracies: Sequence[Path],
    models: Mapping[str, Path],
    images: Path,
    queries: Sequence[Path] = (),
    sweep: Sweep = (),
) -> None:
    results = Results.read(facts, predictions, accuracies, queries, sweep, models, images)
    write_tables(results, summary.parent)
