"""The grid cut other ways: by what training saw, by source, by leaked member, and across fine-tuning."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pubdef.report.grid import source_cells
from pubdef_core.evaluation.predictions import NO_CLASS_NAMES, Predictions


def seen_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """The paper's Table 2: the worst transfer cell, by whether training saw its source and its algorithm."""
    rows = []
    for defense, scores in predictions.items():
        sources, attacks = ({pair[side] for pair in scores.against} for side in (0, 1))
        kinds: dict[tuple[str, str], list[int]] = {}
        for number in scores.transfer_cells() if scores.against else ():
            cell = scores.cells[number]
            kind = (
                "seen" if cell.source in sources else "unseen",
                "seen" if cell.attack in attacks else "unseen",
            )
            kinds.setdefault(kind, []).append(number)
        for algorithm, source in product(("seen", "unseen"), repeat=2):
            if numbers := kinds.get((source, algorithm)):
                worst = min(numbers, key=scores.accuracy)
                paper = min((scores.accuracy(n) for n in numbers if scores.cells[n].in_paper), default=None)
                names = scores.cells[worst].source, scores.cells[worst].attack
                rows.append((defense, source, algorithm, len(numbers), scores.accuracy(worst), paper, *names))
    figures = ["cells", "worst", "paper_worst", "worst_source", "worst_attack"]
    return pd.DataFrame(rows, columns=["defense", "source", "algorithm", *figures])


def sources_frame(predictions: Mapping[str, Predictions], clean: Mapping[str, float]) -> pd.DataFrame:
    """Each source's clean accuracy, and what the strongest attack on it leaves of that."""
    rows = []
    for source, cells in source_cells(predictions).items():
        strongest = min(cells, key=lambda cell: cell.source_accuracy or 0)
        rows.append((source, cells[0].group, clean.get(source), strongest.source_accuracy, strongest.attack))
    return pd.DataFrame(rows, columns=["source", "group", "clean", "attacked", "strongest_attack"])


def pools_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """The cells in which the attacker held some of a defense's members.

    `without_leaked` is the accuracy when another member answers, so only the rule `random` has one.
    """
    rows = []
    for defense, scores in predictions.items():
        rule, members = (scores.attributes.get("policy") or {}).get("rule"), int(scores.members.max()) + 1
        for number, cell in enumerate(scores.cells):
            if cell.leaked and cell.threat == "leaked":
                without = scores.accuracy_without_leaked(number) if rule == "random" else None
                names = defense, rule, members, len(cell.leaked), cell.source, cell.attack
                rows.append((*names, scores.accuracy(number), without))
    columns = ["defense", "rule", "members", "leaked", "source", "attack", "accuracy", "without_leaked"]
    return pd.DataFrame(rows, columns=columns)


def distortion_frame(predictions: Mapping[str, Predictions], unbounded: Collection[str]) -> pd.DataFrame:
    """How far the `unbounded` attacks move an image, in ℓ2 with pixels in [0, 1]."""
    rows = [
        (cell.source, cell.attack, cell.distortion, cell.source_accuracy)
        for cells in source_cells(predictions).values()
        for cell in cells
        if cell.attack in unbounded
    ]
    return pd.DataFrame(rows, columns=["source", "attack", "mean_distortion", "source_accuracy"])


def epsilon_frame(points: Sequence[tuple[str, float, Predictions]]) -> pd.DataFrame:
    """The worst transfer cell of each defense at each budget. An attack fits any larger budget too."""
    rows = [
        (name, at, scores.accuracy(worst) if (worst := scores.worst_cell()) else None)
        for name, at, scores in points
    ]
    frame = pd.DataFrame(sorted(rows, key=lambda row: row[:2]), columns=["defense", "epsilon", "worst"])
    return frame.assign(worst=frame["worst"].astype(float).groupby(frame["defense"]).cummin())


def effort_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """Each attack of a search. `worst` is the lowest accuracy within its `passes`, on the same `n` images."""
    rows = [
        {"defense": n, **row}
        for n, scores in predictions.items()
        for row in scores.attributes.get("effort", ())
    ]
    frame = pd.DataFrame(rows, columns=["defense", "threat", "source", "attack", "passes", "accuracy", "n"])
    frame = frame.sort_values(["defense", "threat", "passes"], kind="stable", ignore_index=True)
    alike = frame.astype({"accuracy": float}).groupby(["defense", "threat", "n"])
    return frame.assign(worst=alike["accuracy"].cummin())


def class_rows(scores: Predictions) -> list[dict[str, Any]]:
    """Each class's accuracy, clean and under the model's worst transfer cell."""
    worst, names, rows = scores.worst_cell(), scores.attributes.get("classes"), []
    for label in np.unique(scores.labels):
        own = scores.labels == label
        clean, attacked = (
            round(100 * float(scores.correct[cell, own].mean()), 10) for cell in (0, worst or 0)
        )
        row = {"class": names[label] if names else str(label), "n": int(own.sum()), "clean": clean}
        rows.append(row | {"worst": None if worst is None else attacked})
    return rows


def classes_frame(predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    return pd.DataFrame(
        {"defense": n, **row} for n, scores in predictions.items() for row in class_rows(scores)
    )


def weakest_classes(scores: Predictions, count: int = 3) -> list[dict[str, Any]]:
    """Those that lose most. A class needs five images to be named."""
    rows = [row for row in class_rows(scores) if row["n"] >= 5 and row["worst"] is not None]
    return sorted(
        (row for row in rows if row["worst"] < row["clean"]), key=lambda r: r["worst"] - r["clean"]
    )[:count]


def images_frame(
    predictions: Mapping[str, Predictions], files: Sequence[str], classes: Sequence[str]
) -> pd.DataFrame:
    """Each test image's answers, clean and under the model's worst transfer cell.

    A random model shows its commonest answers, and the chances of being right that its figures average.
    One that abstains is shown in the cell with the most wrong answers, and `kept` is of its worst cell.
    """
    names, frames = np.array([*classes, *NO_CLASS_NAMES], object), []
    for defense, scores in predictions.items():
        worst = scores.most_wrong_cell()
        cells = {"clean": 0} if worst is None else {"clean": 0, "attacked": worst}
        columns = {"defense": defense, "file": files, "label": names[scores.labels], "clean_answer": None}
        columns |= {"attacked_answer": None} | {
            f"{side}_answer": names[scores.answers(c)] for side, c in cells.items()
        }
        if len(scores.members) > 1 and scores.members[-1] >= 0:
            columns |= {f"{side}_chance": scores.correct[cell] for side, cell in cells.items()}
        if scores.abstention:
            columns |= {f"{side}_outcome": scores.outcomes(cell) for side, cell in cells.items()}
        if scores.abstention and worst is not None:
            columns["kept"] = scores.correct[scores.worst_cell()] > 0
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def before_after_frame(summary: pd.DataFrame, origins: Mapping[str, str]) -> pd.DataFrame:
    """Each fine-tuned defense beside the one that it started from."""
    figures, rows = summary.set_index("defense"), []
    for after, before in origins.items():
        row = [before, after]
        for column in ("clean", "worst"):
            old, new = figures.at[before, column], figures.at[after, column]
            row += [old, new, new - old]
        rows.append(row)
    columns = [f"{figure}_{when}" for figure in ("clean", "worst") for when in ("before", "after", "change")]
    return pd.DataFrame(rows, columns=["before", "after", *columns])


def over_seeds(summary: pd.DataFrame, repeats: Mapping[str, str]) -> pd.DataFrame:
    """One row for the seeds of each defense: how many, and each figure's mean and sample deviation."""
    names = ["clean", "worst", "twin_worst", "per_image_worst", "white_box", "paper_worst"]
    groups = summary[names].astype(float).groupby(summary["defense"].replace(dict(repeats)), sort=False)
    figures = {f"{n}{end}": groups[n].agg(how) for n in names for end, how in (("", "mean"), ("_sd", "std"))}
    return pd.DataFrame({"seeds": groups.size(), **figures}).reset_index()
