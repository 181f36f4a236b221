"""Tables of the study's own defenses, under transfer, white-box and query attacks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from pubdef.report import comparison
from pubdef.report.breakdowns import seen_frame
from pubdef.report.grid import grid_frame, summary_frame
from pubdef.report.published import beside
from pubdef.report.queries import query_frame
from pubdef.report.tables import write_table
from pubdef.study.facts import Facts
from pubdef_core.evaluation.predictions import Predictions


def _opened(predictions: Mapping[str, Path]) -> dict[str, Predictions]:
    return {name: Predictions(path) for name, path in predictions.items()}


def _write_compared(
    frame: pd.DataFrame, folder: Path, subject: str, scores: Mapping[str, Predictions], facts: Facts
) -> None:
    images = max((len(own.labels) for own in scores.values()), default=0)
    write_table(frame, folder / "table", comparison.caption(subject, frame, facts, images))


def table_1(folder: Path, *, predictions: Mapping[str, Path], facts: Facts) -> None:
    scores = _opened(predictions)
    frame = comparison.table_1(summary_frame(scores, paper_race=facts.paper_race), facts)
    _write_compared(frame, folder, "Each defense's accuracy (%).", scores, facts)


def table_2(folder: Path, *, predictions: Mapping[str, Path], facts: Facts) -> None:
    scores = _opened(predictions)
    frame = comparison.table_2(seen_frame(scores), facts)
    subject = "Accuracy (%) by whether training saw an attack's source and its algorithm."
    _write_compared(frame, folder, subject, scores, facts)


def table_11(folder: Path, *, predictions: Mapping[str, Path], facts: Facts) -> None:
    scores = _opened(predictions)
    frame = comparison.table_11(summary_frame(scores, paper_race=facts.paper_race), facts)
    _write_compared(frame, folder, "The ensemble defenses' accuracy (%).", scores, facts)


def white_box(folder: Path, *, predictions: Mapping[str, Path], paper: str | None) -> None:
    """§7.2: attacks with the defense's own weights. The paper has no table for this."""
    frame = summary_frame(_opened(predictions))[["defense", "clean", "white_box", "n"]]
    caption = "Accuracy (%) under the study's white-box attack on the defense itself."
    if paper:
        caption += " The paper reports 0% for PubDef."
    write_table(frame, folder / "table", caption)


def ensembles(
    folder: Path, *, predictions: Mapping[str, Path], members: Mapping[str, Sequence[str]], paper: str | None
) -> None:
    """§7.1: attacks from an ensemble of sources, beside those from a single one."""
    grid = grid_frame(_opened(predictions))
    transfer = grid[grid["threat"] == "transfer"]
    is_ensemble = transfer["group"] == "ensemble"
    transfer = transfer.assign(attacker=is_ensemble.map({True: "ensemble", False: "single"}))
    best = transfer.loc[transfer.groupby(["defense", "attacker"])["accuracy"].idxmin()]
    frame = best[["defense", "attacker", "accuracy", "source", "attack"]]
    frame = frame.rename(columns={"accuracy": "worst"})
    names = list(best["attacker"].where(best["defense"] == "pubdef", ""))  # The paper has only PubDef's.
    caption = "Accuracy (%) under the best attack from an ensemble of sources, and from a single source."
    write_table(beside(frame, "ensembles", paper, names), folder / "table", caption)
    cells = grid[grid["group"] == "ensemble"].drop(columns=["group", "in_paper", "trained_on"])
    cells = cells.assign(members=[", ".join(members[name]) for name in cells["source"]])
    write_table(cells, folder / "cells", "Accuracy (%) under each attack from each ensemble.")


def square(folder: Path, *, results: Sequence[Path], table: str, paper: str | None) -> None:
    """Tables 3 and 12: the Square attack, with and without noise on each query."""
    cells = query_frame(results).drop(columns=["source", "group", "distance", "not_found"])
    write_table(
        cells, folder / "cells", "Each attack's accuracy (%), its 95% interval, and the mean queries spent."
    )
    rows = ["defense", "noise"]
    frame = cells.pivot_table("accuracy", rows, "attack", sort=False)
    frame.insert(0, "clean", cells.groupby(rows)["clean"].mean())
    names = [f"{defense}-noise-{noise:g}" if noise else defense for defense, noise in frame.index]
    caption = (
        "Accuracy (%) under Square by its budget of queries. Noise is the deviation added to every query."
    )
    write_table(beside(frame.reset_index(), table, paper, names), folder / "table", caption)


def hard_label(folder: Path, *, results: Sequence[Path], paper: str | None) -> None:
    """Table 13: attacks that see only the model's label."""
    cells = query_frame(results).drop(columns=["source", "group", "noise"])
    caption = (
        "Each attack's accuracy (%) within epsilon, its mean distance, and the images that it never fooled."
    )
    write_table(cells, folder / "cells", caption)
    methods = cells.assign(method=[attack.rpartition("-")[0] for attack in cells["attack"]])
    frame = methods.pivot(index="defense", columns="method", values="distance")
    frame = frame.loc[methods["defense"].unique(), methods["method"].unique()].reset_index()
    caption = "Mean ℓ∞ distance to the error that a hard-label attack found, for pixels in [0, 1]."
    write_table(beside(frame, "table-13", paper), folder / "table", caption)
