"""A study's tables, from its stored predictions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd

from pubdef.inputs.data.learnt import from_files, stored_checksums
from pubdef.inputs.models.card import WEIGHTS, read_card
from pubdef.report import abstention, breakdowns, classes, comparison, price, ranking
from pubdef.report.grid import grid_frame, summary_frame
from pubdef.report.queries import query_rows
from pubdef.report.verdict_types import ModelRecord
from pubdef.study.facts import Facts
from pubdef_core.data.stores import ImageStore
from pubdef_core.evaluation.predictions import Predictions

Sweep = Sequence[tuple[str, float, Path]]
"""The scores at further budgets, each as a defense, its ε and its store."""
PAPER_TABLES = ("table-1", "seen", "table-11")
CAPTIONS = {
    "grid": "Accuracy (%) of each defense under each attack from each source, with 95% intervals.",
    "summary": "Clean and worst-case accuracy (%). The worst cases are over every transfer attack run.",
    "abstention": "The answers (%) of each model that abstains, by what the attacker has.",
    "classes": "Accuracy (%) on each class, clean and under the defense's worst transfer attack.",
    "effort": "Accuracy (%) under each attack of the search, by its gradient passes for one image.",
    "seeds": "Mean accuracy (%) of each repeated defense, and its deviation (sd) from seed to seed.",
    "epsilon": "Worst-case accuracy (%) under transfer attacks at each budget.",
    "differences": "One model's accuracy less another's on the same images, in points, with 95% intervals "
    "and a two-sided paired test. For worst cases, both allow for the choice of the lowest of many cells.",
    "attacks": "Each transfer attack from its best source: the share (%) of the defense's right answers "
    "that it turns wrong, and the passes that it was counted to make for one image.",
    "seen": "Worst-case accuracy (%) by whether training saw the source and the algorithm (Table 2).",
    "table-1": "Clean and worst-case accuracy (%). Gains are over adversarial training (Table 1).",
    "table-11": "PubDef and the ensemble defenses: clean and worst-case accuracy (%) (Table 11).",
    "sources": "Each source's own accuracy (%), clean and under the strongest attack on it.",
    "pools": "Accuracy (%) when the attacker holds some members, with and without those members.",
    "distortion": "Mean ℓ2 distortion of the attacks that are not held to ε, with pixels from 0 to 1.",
    "price": "Clean and worst-case accuracy (%) of a model, and of each one hardened from it.",
    "before-after": "Clean and worst-case accuracy (%) before and after fine-tuning.",
}


class Check(TypedDict):
    """What `check_model` found of one model's clean accuracy."""

    accuracy: float
    failed: NotRequired[bool]
    """Whether it was trained here and did not learn the task."""
    warnings: NotRequired[list[str]]


def _without_folder(name: str) -> str:
    """Shorten a local path to its last part, since the report may be passed on."""
    if name.startswith("/"):
        return PurePath(name).name
    return name


@dataclass
class Results:
    """All that the report is made from."""

    facts: Facts
    predictions: Mapping[str, Predictions]
    checks: Mapping[str, Check]
    """By the model's path, such as `models/ancestor`."""
    queries: Sequence[Path] = ()
    sweep: Sequence[tuple[str, float, Predictions]] = ()
    models: Mapping[str, Path] = field(default_factory=dict)
    clean: ImageStore | None = None

    @classmethod
    def read(
        cls,
        facts: Facts,
        predictions: Mapping[str, Path],
        checks: Sequence[Path],
        queries: Sequence[Path],
        sweep: Sweep,
        models: Mapping[str, Path],
        images: Path,
    ) -> "Results":
        """Open the stored results that a report's job is given."""
        by_model = {}
        for folder in checks:
            model = "/".join(folder.parts[-2:])
            by_model[model] = json.loads((folder / "accuracy.json").read_bytes())
        return cls(
            facts=facts,
            predictions={name: Predictions(path) for name, path in predictions.items()},
            checks=by_model,
            queries=queries,
            sweep=[(name, epsilon, Predictions(path)) for name, epsilon, path in sweep],
            models=models,
            clean=ImageStore(images),
        )

    def model_record(self, name: str) -> ModelRecord | None:
        """Say what a defense's owner calls it, and give the SHA-256 of the weights that were scored."""
        if name not in self.models:
            return None
        card = read_card(self.models[name])
        given = card["provenance"]
        if "in_memory" in card:
            return ModelRecord(name="the caller's model", sha256=card["identities"][0])
        if "hub" not in given or "fitted_on" in given:
            made = "made in this study"
            if name in self.facts.origins:
                made = f"trained from {self.facts.origins[name]}"
            return ModelRecord(name=made, sha256=card.get("weights_sha256", card["digest"]))
        names = [_without_folder(text) for text in (given["name"], given["weights"]) if text]
        sha256 = given["sha256"]
        if not sha256 and given["hub"] == "predict":
            sha256 = "none: a function shows no weights"
        return ModelRecord(name=" with ".join(names), sha256=sha256 or card["weights_sha256"])

    def was_trained_by_pubdef(self, name: str) -> bool:
        """Whether a defense's weights list their training images, as those of an export do."""
        return name in self.models and bool(from_files(self.models[name].rglob(WEIGHTS)))

    @cached_property
    def images(self) -> pd.DataFrame:
        """Each defense's answers on each test image."""
        assert self.clean is not None
        files = self.clean.files[: self.test_images]
        return classes.images_frame(self.predictions, files, self.clean.task.classes)

    @cached_property
    def checksums(self) -> np.ndarray:
        """Those of the test images. A public data set has none."""
        assert self.clean is not None
        return stored_checksums(self.clean.path)

    @property
    def labels(self) -> np.ndarray:
        """The labels of the test images, which are the same for every defense."""
        return next(iter(self.predictions.values())).labels

    @property
    def test_images(self) -> int:
        return len(self.labels)

    def caption(self, table: str) -> str:
        if table not in PAPER_TABLES:
            return CAPTIONS[table]
        return comparison.caption(CAPTIONS[table], self.tables[table], self.facts, self.test_images)

    @property
    def source_accuracies(self) -> dict[str, float]:
        """Each source's accuracy on clean images."""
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

    def _effort(self) -> pd.DataFrame:
        if not self.facts.staged:
            return breakdowns.effort_frame({})
        return breakdowns.effort_frame(self.predictions)

    def _has_met_twin(self, name: str) -> bool:
        """Whether any attack from the defense's twin has run. A search may end before it comes to that."""
        if self.facts.provisional:
            return False
        twin = self.facts.twin_sources.get(name, f"{name}-twin")
        scores = self.predictions[name]
        return any(cell.source == twin for cell in (*scores.cells, *(early.cell for early in scores.stopped)))

    def _summary(self) -> pd.DataFrame:
        twins = list(filter(self._has_met_twin, self.facts.twins))
        summary = summary_frame(self.predictions, twins, self.facts.unbounded, self.facts.paper_race)
        if self.facts.untested:  # Such a class may be all wrong.
            tested = len(set(self.labels))
            summary["balanced_ci_low"] *= tested / (tested + len(self.facts.untested))
        return summary

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by its name. One that does not apply to the study has no rows."""
        summary = self._summary()
        at_main_budget = [(name, self.facts.epsilon, scores) for name, scores in self.predictions.items()]
        return {
            "grid": self._grid(),
            "summary": summary,
            "abstention": abstention.abstention_frame(self.predictions),
            "classes": classes.classes_frame(self.predictions),
            "effort": self._effort(),
            "seeds": breakdowns.over_seeds(summary, self.facts.repeats or {}).query("seeds > 1"),
            "epsilon": breakdowns.epsilon_frame([*at_main_budget, *self.sweep]),
            "differences": ranking.differences_frame(self.predictions, self.facts.pairs),
            "attacks": ranking.attacks_frame(self.predictions),
            "seen": comparison.table_2(breakdowns.seen_frame(self.predictions), self.facts),
            "table-1": comparison.table_1(summary, self.facts),
            "table-11": comparison.table_11(summary, self.facts),
            "sources": breakdowns.sources_frame(self.predictions, self.source_accuracies),
            "pools": breakdowns.pools_frame(self.predictions),
            "distortion": breakdowns.distortion_frame(self.predictions, self.facts.unbounded),
            "price": price.price_frame(summary, self.facts),
            "before-after": breakdowns.before_after_frame(summary, self.facts.origins),
        }
