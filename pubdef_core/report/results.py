"""A study's tables, from its stored predictions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from pubdef_core.evaluation import breakdowns
from pubdef_core.evaluation.grid import grid_frame, summary_frame
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.evaluation.queries import query_rows
from pubdef_core.report import comparison
from pubdef_core.study.facts import Facts

Sweep = Sequence[tuple[str, float, Path]]
CAPTIONS = {
    "grid": "Accuracy (%) of each defense under each attack from each source, with 95% intervals.",
    "summary": "Clean and worst-case accuracy (%). The worst cases are over every transfer attack run.",
    "epsilon": "Worst-case accuracy (%) under transfer attacks at each budget.",
    "differences": "One model's accuracy less another's on the same images, in points, with 95% intervals.",
    "seen": "Worst-case accuracy (%) by whether training saw the source and the algorithm (Table 2).",
    "table-1": "Clean and worst-case accuracy (%). Gains are over adversarial training (Table 1).",
    "table-11": "PubDef and the ensemble defenses: clean and worst-case accuracy (%) (Table 11).",
    "sources": "Each source's own accuracy (%), clean and under the strongest attack on it.",
    "pools": "Accuracy (%) when the attacker holds some members, with and without those members.",
    "distortion": "Mean ℓ2 distortion of the attacks that are not held to ε, with pixels from 0 to 1.",
    "before-after": "Clean and worst-case accuracy (%) before and after fine-tuning.",
}


@dataclass
class Results:
    facts: Facts
    predictions: Mapping[str, Predictions]
    checks: Mapping[str, Mapping[str, Any]]
    """What each model's check of clean accuracy found, by the model's path."""
    queries: Sequence[Path] = ()
    sweep: Sequence[tuple[str, float, Predictions]] = ()

    @classmethod
    def read(
        cls,
        facts: Facts,
        predictions: Mapping[str, Path],
        checks: Sequence[Path],
        queries: Sequence[Path],
        sweep: Sweep,
    ) -> "Results":
        found = {"/".join(c.parts[-2:]): json.loads((c / "accuracy.json").read_bytes()) for c in checks}
        scores = {name: Predictions(path) for name, path in predictions.items()}
        return cls(facts, scores, found, queries, [(name, at, Predictions(path)) for name, at, path in sweep])

    @property
    def source_accuracies(self) -> dict[str, float]:
        return {
            path.removeprefix("models/"): check["accuracy"]
            for path, check in self.checks.items()
            if path.startswith("models/")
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
        usual = [(name, self.facts.epsilon, scores) for name, scores in self.predictions.items()]
        return {
            "grid": self._grid(),
            "summary": summary,
            "epsilon": breakdowns.epsilon_frame([*usual, *self.sweep]),
            "differences": breakdowns.differences_frame(self.predictions, self.facts.pairs),
            "seen": comparison.table_2(breakdowns.seen_frame(self.predictions), self.facts),
            "table-1": comparison.table_1(summary, self.facts),
            "table-11": comparison.table_11(summary, self.facts),
            "sources": breakdowns.sources_frame(self.predictions, self.source_accuracies),
            "pools": breakdowns.pools_frame(self.predictions),
            "distortion": breakdowns.distortion_frame(self.predictions, self.facts.unbounded),
            "before-after": breakdowns.before_after_frame(summary, self.facts.origins),
        }
