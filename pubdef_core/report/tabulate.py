"""The job that writes the tables and the verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pubdef_core.artifacts import write_json
from pubdef_core.report.results import CAPTIONS, Results, Sweep
from pubdef_core.report.tables import write_table
from pubdef_core.report.verdict import verdict
from pubdef_core.study.facts import Facts


def tabulate(
    folder: Path,
    *,
    facts: Facts,
    predictions: Mapping[str, Path],
    checks: Sequence[Path],
    queries: Sequence[Path] = (),
    sweep: Sweep = (),
) -> None:
    results = Results.read(facts, predictions, checks, queries, sweep)
    for name, frame in results.tables.items():
        write_table(
            frame, folder / name, CAPTIONS[name], decimals=None if name in ("distortion", "epsilon") else 1
        )
    if sweep:
        from pubdef_core.report.figures import budget_curves, save_figure

        save_figure(budget_curves(results.tables["epsilon"], facts), folder / "epsilon")
    write_json(folder / "verdict.json", verdict(results))
