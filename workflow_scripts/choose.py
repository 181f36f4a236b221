"""Keeps the best of several candidates, judged on validation images."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pubdef.artifacts import link_tree
from pubdef.inputs.models.card import RECORD
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.files import write_json


def standing(predictions: Predictions) -> dict[str, Any]:
    """Rate a candidate. Its score is the mean of its clean and worst-case accuracy, as for a checkpoint."""
    clean = predictions.accuracy(0)
    worst = predictions.worst_cell() or 0
    cell = predictions.cells[worst]
    attacked = predictions.accuracy(worst)
    return {
        "clean": clean,
        "worst": attacked,
        "worst_source": cell.source,
        "worst_attack": cell.attack,
        "score": (clean + attacked) / 2,
    }


def choose(folder: Path, *, candidates: Sequence[tuple[str, Path, Path]], notes: Sequence[Path] = ()) -> None:
    """Copy the best candidate, and add the comparison to its record. The earliest wins a tie.

    Each candidate is a label, a model and its predictions.
    `notes` are the folders of the attacker's responses that led from one candidate to the next.
    """
    rows = [{"candidate": label, **standing(Predictions(scores))} for label, _, scores in candidates]
    best = max(range(len(rows)), key=lambda number: rows[number]["score"])
    reasons = [json.loads((note / "response.json").read_bytes())["reason"] for note in notes]
    for row, reason in zip(rows[len(rows) - len(reasons) :], reasons, strict=True):
        row["reason"] = reason
    models = [model for _, model, _ in candidates]
    link_tree(models[best], folder, without=(RECORD,))
    stages = []
    if (models[0] / RECORD).exists():  # The first candidate is itself the winner of a choice.
        stages = json.loads((models[0] / RECORD).read_bytes())
    write_json(folder / RECORD, [*stages, {"chosen": rows[best]["candidate"], "candidates": rows}])
