"""Which classes and which images a model gets wrong."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pubdef.report.verdict_types import ClassRow
from pubdef_core.evaluation.predictions import NO_CLASS_NAMES, Predictions

LEAST_IMAGES = 5
"""A smaller class is never named among the weakest."""
FILE_COLUMNS = ["file", "label", "clean_answer", "attacked_answer"]


def class_name(scores: Predictions, label: int) -> str:
    names = scores.attributes.get("classes")
    if names:
        return names[label]
    return str(label)


def _class_accuracy(scores: Predictions, cell: int, label: int) -> float:
    return round(100 * float(scores.correct[cell, scores.labels == label].mean()), 10)


def class_rows(scores: Predictions) -> list[ClassRow]:
    """Each class's accuracy, clean and under the model's worst transfer cell."""
    worst = scores.worst_cell()
    rows = []
    for label in np.unique(scores.labels):
        row: ClassRow = {
            "class": class_name(scores, label),
            "n": int(np.sum(scores.labels == label)),
            "clean": _class_accuracy(scores, 0, label),
            "worst": None,
        }
        if worst is not None:
            row["worst"] = _class_accuracy(scores, worst, label)
        rows.append(row)
    return rows


def classes_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """Tabulate `class_rows` for each defense."""
    rows = []
    for defense, scores in predictions.items():
        rows += [{"defense": defense, **row} for row in class_rows(scores)]
    return pd.DataFrame(rows)


def _points_lost(row: ClassRow) -> float:
    if row["worst"] is None:
        return 0
    return row["clean"] - row["worst"]


def weakest_classes(scores: Predictions, count: int = 3) -> list[ClassRow]:
    """List the classes that lose the most accuracy to the worst attack."""
    losing = [row for row in class_rows(scores) if row["n"] >= LEAST_IMAGES and _points_lost(row) > 0]
    return sorted(losing, key=_points_lost, reverse=True)[:count]


def _image_columns(scores: Predictions, names: np.ndarray) -> dict[str, Any]:
    """One model's columns in `images_frame`. `names` has a name for each answer."""
    cells = {"clean": 0}
    attacked = scores.most_wrong_cell()
    if attacked is not None:
        cells["attacked"] = attacked

    columns = {"label": names[scores.labels], "clean_answer": None, "attacked_answer": None}
    for side, cell in cells.items():
        columns[f"{side}_answer"] = names[scores.answers(cell)]
    ends_with_average = scores.members[-1] < 0
    if len(scores.members) > 1 and not ends_with_average:
        for side, cell in cells.items():
            columns[f"{side}_chance"] = scores.correct[cell]
    if scores.abstention:
        for side, cell in cells.items():
            columns[f"{side}_outcome"] = scores.outcomes(cell)
        if attacked is not None:
            columns["kept"] = scores.correct[scores.worst_cell()] > 0
    return columns


def images_frame(
    predictions: Mapping[str, Predictions], files: Sequence[str], classes: Sequence[str]
) -> pd.DataFrame:
    """Each test image's answers, clean and under the model's worst transfer cell.

    A random model shows its commonest answers, and the chances of being right that its figures average.
    One that abstains is shown in the cell with the most wrong answers, and `kept` is of its worst cell.
    """
    names = np.array([*classes, *NO_CLASS_NAMES], object)
    frames = []
    for defense, scores in predictions.items():
        frames.append(pd.DataFrame({"defense": defense, "file": files, **_image_columns(scores, names)}))
    return pd.concat(frames, ignore_index=True)


def _wrong_under_attack(images: pd.DataFrame) -> pd.DataFrame:
    wrong = images["attacked_answer"] != images["label"]
    if "attacked_outcome" in images:
        wrong &= images["attacked_outcome"] != "refused"
    return images[wrong]


def mistakes_frame(scores: Predictions, images: pd.DataFrame) -> pd.DataFrame:
    """Each class with its commonest wrong answers under attack. The classes that fare worst come first.

    `images` are this model's rows of `images_frame`.
    """
    mistakes = {}
    for label, answers in _wrong_under_attack(images).groupby("label")["attacked_answer"]:
        commonest = answers.value_counts().head(3)
        mistakes[label] = ", ".join(f"{answer} ({count})" for answer, count in commonest.items())
    frame = pd.DataFrame(class_rows(scores)).rename(columns={"n": "images", "worst": "under attack"})
    _, first_of_each_class = np.unique(scores.labels, return_index=True)
    frame["class"] = images["label"].array[first_of_each_class]
    frame["mistaken_for"] = frame["class"].map(mistakes)
    return frame.sort_values("under attack", kind="stable")


def failing_frame(images: pd.DataFrame) -> pd.DataFrame:
    """The `images` that are wrong under attack. Those that were wrong without it come last."""
    failing = _wrong_under_attack(images.dropna(subset="attacked_answer"))
    was_wrong = failing["clean_answer"] != failing["label"]
    order = was_wrong.sort_values(kind="stable").index
    return failing.loc[order, FILE_COLUMNS]
