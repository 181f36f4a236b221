"""The job that writes a study's tables from its stored predictions."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from pubdef_core.evaluation import breakdowns
from pubdef_core.evaluation.grid import grid_frame, summary_frame
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.evaluation.queries import query_rows
from pubdef_core.report import comparison
from pubdef_core.report.tables import write_table
from pubdef_core.study.facts import Facts

CAPTIONS = {
    "grid": "Accuracy (%) of each defense under each attack from each source, with 95% intervals.",
    "summary": "Clean and worst-case accuracy (%). The worst cases are over every transfer attack run.",
    "seen": "Worst-case accuracy (%) by whether training saw the source and the algorithm (Table 2).",
    "table-1": "Clean and worst-case accuracy (%). Gains are over adversarial training (Table 1).",
    "table-11": "PubDef and the ensemble defenses: clean and worst-case accuracy (%) (Table 11).",
    "sources": "Each source's own accuracy (%), clean and under the strongest attack on it.",
    "pools": "Accuracy (%) when the attacker holds some members, with and without those members.",
    "distortion": "Mean ℓ2 distortion of the attacks that are not held to ε, with pixels from 0 to 1.",
    "before-after": "Clean and worst-case accuracy (%) before and after fine-tuning.",
}


class Results:
    """`checks` are folders that hold the sources' clean accuracy; `queries`, what query attacks found."""

    def __init__(
        self,
        facts: Facts,
        predictions: Mapping[str, Path],
        checks: Mapping[str, Path],
        queries: Sequence[Path] = (),
    ) -> None:
        self.facts, self.queries = facts, queries
        self.predictions = {name: Predictions(path) for name, path in predictions.items()}
        self.source_accuracies: dict[str, float] = {
            name: json.loads((folder / "accuracy.json").read_bytes())["accuracy"]
            for name, folder in checks.items()
        }

    def _grid(self) -> pd.DataFrame:
        grid = grid_frame(self.predictions)
        if not self.queries:
            return grid
        queried = query_rows(self.queries).assign(in_paper=False, trained_on=False)
        return pd.concat([grid, queried], ignore_index=True)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """A table that does not apply to the study has no rows."""
        summary = summary_frame(self.predictions)
        return {
            "grid": self._grid(),
            "summary": summary,
            "seen": comparison.table_2(breakdowns.seen_frame(self.predictions), self.facts),
            "table-1": comparison.table_1(summary, self.facts),
            "table-11": comparison.table_11(summary, self.facts),
            "sources": breakdowns.sources_frame(self.predictions, self.source_accuracies),
            "pools": breakdowns.pools_frame(self.predictions),
            "distortion": breakdowns.distortion_frame(self.predictions, self.facts.unbounded),
            "before-after": breakdowns.before_after_frame(summary, self.facts.origins),
        }


def tabulate(
    folder: Path,
    *,
    facts: Facts,
    predictions: Mapping[str, Path],
    checks: Mapping[str, Path],
    queries: Sequence[Path] = (),
) -> None:
    for name, frame in Results(facts, predictions, checks, queries).tables.items():
        write_table(frame, folder / name, CAPTIONS[name], decimals=None if name == "distortion" else 1)
