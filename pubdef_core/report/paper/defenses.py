"""Tables of the study's own defenses."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from pubdef_core.evaluation.grid import grid_frame, summary_frame
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.report.paper.beside import beside
from pubdef_core.report.tables import write_table


def _opened(predictions: Mapping[str, Path]) -> dict[str, Predictions]:
    return {name: Predictions(path) for name, path in predictions.items()}


def comparison(folder: Path, *, predictions: Mapping[str, Path], table: str, paper: str | None) -> None:
    """Tables 1 and 11."""
    summary = summary_frame(_opened(predictions))
    frame = summary[["defense", "clean", "paper_worst", "worst", "worst_source", "worst_attack"]].rename(
        columns={"paper_worst": "worst", "worst": "worst_of_all"}
    )
    caption = (
        "Accuracy (%) on clean images, under the best of the paper's transfer attacks (worst), "
        "and under the best of all the study's, with its source and attack."
    )
    write_table(beside(frame, table, paper), folder / "table", caption)


def seen_and_unseen(folder: Path, *, predictions: Path, paper: str | None) -> None:
    """Table 2."""
    scores = Predictions(predictions)
    grid = grid_frame({"": scores})
    grid = grid[(grid["threat"] == "transfer") & (grid["in_paper"] | grid["trained_on"])]
    sources, algorithms = ({pair[side] for pair in scores.against} for side in (0, 1))
    rows = []
    for algorithm in ("seen", "unseen"):
        for source in ("seen", "unseen"):
            cells = grid[
                (grid["source"].isin(sources) == (source == "seen"))
                & (grid["attack"].isin(algorithms) == (algorithm == "seen"))
            ]
            rows.append((source, algorithm, len(cells), cells["accuracy"].min()))
    frame = pd.DataFrame(rows, columns=["source", "algorithm", "attacks", "worst"])
    frame = beside(frame, "table-2", paper, list(frame["source"] + "-" + frame["algorithm"]))
    caption = (
        "Accuracy (%) under the paper's attacks, by whether training saw their source and their algorithm."
    )
    write_table(frame, folder / "table", caption)


def white_box(folder: Path, *, predictions: Mapping[str, Path], paper: str | None) -> None:
    """§7.2. The paper prints no table, and says that PubDef falls to 0%."""
    frame = summary_frame(_opened(predictions))[["defense", "clean", "white_box", "n"]]
    caption = "Accuracy (%) under PGD with three restarts on the defense itself."
    note = " The paper reports 0% for PubDef." if paper else ""
    write_table(frame, folder / "table", caption + note)


def ensembles(
    folder: Path, *, predictions: Mapping[str, Path], members: Mapping[str, Sequence[str]], paper: str | None
) -> None:
    """§7.1."""
    grid = grid_frame(_opened(predictions))
    transfer = grid[grid["threat"] == "transfer"]
    transfer = transfer.assign(
        attacker=["ensemble" if g == "ensemble" else "single" for g in transfer["group"]]
    )
    best = transfer.loc[transfer.groupby(["defense", "attacker"])["accuracy"].idxmin()]
    frame = best[["defense", "attacker", "accuracy", "source", "attack"]].rename(
        columns={"accuracy": "worst"}
    )
    names = [
        kind if name == "pubdef" else "" for name, kind in zip(best["defense"], best["attacker"], strict=True)
    ]
    caption = "Accuracy (%) under the best attack from an ensemble of sources, and from a single source."
    write_table(beside(frame, "ensembles", paper, names), folder / "table", caption)
    cells = grid[grid["group"] == "ensemble"].drop(columns=["group", "in_paper", "trained_on"])
    cells = cells.assign(members=[", ".join(members[name]) for name in cells["source"]])
    write_table(cells, folder / "cells", "Accuracy (%) under each attack from each ensemble.")
