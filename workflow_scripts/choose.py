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
    """The score weighs the clean and the worst-case accuracy alike, as the choice of a checkpoint does."""
    clean, worst = predictions.accuracy(0), predictions.worst_cell() or 0
    cell, attacked = predictions.cells[worst], predictions.accuracy(worst)
    return {
        "clean": clean,
        "worst": attacked,
        "worst_source": cell.source,
        "worst_attack": cell.attack,
        "score": (clean + attacked) / 2,
    }


def choose(folder: Path, *, candidates: Sequence[tuple[str, Path, Path]], notes: Sequence[Path] = ()) -> None:
    """Each candidate is a label, a model and its predictions. The earliest wins a tie.

    `notes` are the folders of the attacker's responses that led from one candidate to the next.
    """
    rows = [{"candidate": label, **standing(Predictions(scores))} for label, _, scores in candidates]
    best = max(range(len(rows)), key=lambda number: rows[number]["score"])
    reasons = [json.loads((note / "response.json").read_bytes())["reason"] for note in notes]
    for row, reason in zip(rows[len(rows) - len(reasons) :], reasons, strict=True):
        row["reason"] = reason
    link_tree(candidates[best][1], folder, without=(RECORD,))
    earlier = candidates[0][1] / RECORD
    stages = json.loads(earlier.read_bytes()) if earlier.exists() else []
    write_json(folder / RECORD, [*stages, {"chosen": rows[best]["candidate"], "candidates": rows}])
