"""Tables of the study's own defenses."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pubdef_core.evaluation.breakdowns import seen_frame
from pubdef_core.evaluation.grid import grid_frame, summary_frame
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.papers.sitawarin.render.beside import beside
from pubdef_core.report import comparison
from pubdef_core.report.tables import write_table
from pubdef_core.study.facts import Facts

WORST_CASES = "worst counts every transfer attack of the study, and paper_worst only those of the paper."


def _opened(predictions: Mapping[str, Path]) -> dict[str, Predictions]:
    return {name: Predictions(path) for name, path in predictions.items()}


def table_1(folder: Path, *, predictions: Mapping[str, Path], facts: Facts) -> None:
    frame = comparison.table_1(summary_frame(_opened(predictions)), facts)
    write_table(frame, folder / "table", f"Each defense's accuracy (%). {WORST_CASES}")


def table_2(folder: Path, *, predictions: Mapping[str, Path], facts: Facts) -> None:
    frame = comparison.table_2(seen_frame(_opened(predictions)), facts)
    caption = f"Accuracy (%) by whether training saw an attack's source and its algorithm. {WORST_CASES}"
    write_table(frame, folder / "table", caption)


def table_11(folder: Path, *, predictions: Mapping[str, Path], facts: Facts) -> None:
    frame = comparison.table_11(summary_frame(_opened(predictions)), facts)
    write_table(frame, folder / "table", f"The ensemble defenses' accuracy (%). {WORST_CASES}")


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
