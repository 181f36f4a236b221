"""Accuracy as heat maps, each with its numbers as a table."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from pubdef.report.figures import heat_map, save_figure
from pubdef.report.grid import grid_frame
from pubdef.report.papers.ablations import attacking_groups, by_membership, write_models
from pubdef.report.published import beside
from pubdef.report.tables import write_table
from pubdef.study.ablations import Variant
from pubdef_core.errors import PubDefError
from pubdef_core.evaluation.predictions import Predictions

ATTACKER = "attacker's group"


def write_map(
    folder: Path,
    frame: pd.DataFrame,
    title: str,
    *,
    suffix: str = "",
    marked: Collection[str] = (),
    table: str | None = None,
    paper: str | None = None,
) -> None:
    """Write a frame as a heat map and as a table. The table gets the figures of the paper's `table`."""
    if frame.empty:
        raise PubDefError("There is no transfer attack to show: each is white-box, leaked or beyond epsilon.")
    save_figure(heat_map(frame, title=title, marked_rows=marked), folder / f"figure{suffix}")
    # A source or an attack may have the name of the first column.
    rows = frame.reset_index(allow_duplicates=True)
    write_table(beside(rows, table, paper), folder / f"table{suffix}", f"{title}.")


def grid(folder: Path, *, defense: str, predictions: Path) -> None:
    """Figures 3, 11 and 12: one defense's accuracy by source and attack."""
    scores = Predictions(predictions)
    cells = grid_frame({defense: scores}).query("threat == 'transfer'")
    if cells["in_paper"].any():
        cells = cells[cells["in_paper"]]
    frame = cells.pivot_table("accuracy", "source", "attack", sort=False)
    title = f"Accuracy (%) of {defense} under each transfer attack"
    write_map(folder, frame, title, marked={source for source, _ in scores.against})


def by_attacker(
    folder: Path,
    *,
    variants: Sequence[Variant],
    title: str,
    table: str | None = None,
    paper: str | None = None,
) -> None:
    """Figures 6, 7 and 8: each variant's accuracy by the attacker's group.

    Models that share a row are averaged, since the best of them would be chosen on test images.
    """
    models = write_models(folder, variants)
    frame = models.groupby("row", sort=False)[[*attacking_groups(models), "worst"]].mean()
    frame = frame.rename_axis(index="trained against", columns=ATTACKER)
    write_map(folder, frame, title, table=table, paper=paper)


def memberships(folder: Path, *, variants: Sequence[Variant]) -> None:
    """Figure 9: mean accuracy, by whether a group was among the sources that were trained against."""
    models = write_models(folder, variants)
    for word in ("excluded", "included"):
        frame = by_membership(variants, models, included=word == "included")
        frame = frame.rename_axis(index=f"group {word}", columns=ATTACKER)
        write_map(folder, frame, "Mean accuracy (%) with random sources", suffix=f"-{word}")
