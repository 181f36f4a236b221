"""Reads one rung's scores, writes the verdict so far, and says what the next rung runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pubdef.report.grid import balanced
from pubdef.report.race import beaten
from pubdef.report.results import Results
from pubdef.study.climbing import PROGRESS, Outcome, Progress, advance
from pubdef.study.facts import Facts
from pubdef.study.ladder import Attempt, Ladder
from pubdef.study.requests import Cell
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.files import write_json
from workflow_scripts.tabulate import write_tables
from workflow_scripts.write_page import write_report


def outcomes(
    scores: Predictions, rung: int, attempts: Sequence[Attempt], cells: Sequence[Cell]
) -> list[Outcome]:
    """Read each attempt's outcome from the scores. An attempt whose source failed to learn has none."""
    numbers = {(cell.source, cell.attack): number for number, cell in enumerate(scores.cells)}
    scored = {}
    for attempt, cell in zip(attempts, cells, strict=True):
        if (cell.source, cell.attack) in numbers:
            scored[attempt] = numbers[cell.source, cell.attack]
    behind = beaten(scores, list(scored.values()))
    return [
        Outcome(
            attempt=attempt,
            rung=rung,
            accuracy=scores.unharmed_share(number),
            kept=scores.accuracy(number) if scores.abstention else None,
            balanced=balanced(scores.correct[number], scores.labels)[0],
            threat=scores.cells[number].threat,
            beaten=number in behind,
        )
        for attempt, number in scored.items()
    ]


def climb(
    folder: Path,
    *,
    ladder: Ladder,
    progress: Progress,
    tried: Mapping[str, Sequence[Cell]],
    scores: Mapping[str, Path],
    facts: Facts,
    predictions: Mapping[str, Path],
    accuracies: Sequence[Path],
    models: Mapping[str, Path],
    images: Path,
) -> None:
    """Write the search's progress and a provisional report.

    `scores` are this rung's, on the cells `tried`. The report is made from `predictions`.
    """
    assert progress.rung
    scored = {
        name: outcomes(Predictions(store), progress.rung, progress.attempts[name], tried[name])
        for name, store in scores.items()
    }
    write_json(folder / PROGRESS, advance(ladder, progress, scored).model_dump(mode="json"))

    results = Results.read(facts.so_far(predictions), predictions, accuracies, (), (), models, images)
    write_tables(results, folder / "tables")
    write_report(results, folder / "report.html", games={})
