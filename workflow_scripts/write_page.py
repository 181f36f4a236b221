"""Writes `report.html`: one page that needs no other file, no network and no script."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pubdef.inputs.models.card import RECORD
from pubdef.report.page import render
from pubdef.report.results import Results, Sweep
from pubdef.report.tables import write_text
from pubdef.study.facts import Facts
from workflow_scripts.write_game import shown_attacks


def write_report(results: Results, path: Path, games: Mapping[str, Path]) -> None:
    """Write the page. It embeds the plots that lie in `tables/` beside it."""
    selections = {}
    for name, model in results.models.items():
        if (model / RECORD).exists():
            selections[name] = json.loads((model / RECORD).read_bytes())
    solved = {name: json.loads(file.read_bytes()) for name, file in games.items()}
    plots = {file.stem: file.read_bytes() for file in path.parent.glob("tables/*.png")}
    page = render(results, games=solved, shown_attacks=shown_attacks, selections=selections, plots=plots)
    write_text(path, page)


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
    results = Results.read(facts, predictions, accuracies, queries, sweep, models, images)
    write_report(results, path, games)
