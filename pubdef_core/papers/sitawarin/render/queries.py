"""Tables of the query attacks."""

from collections.abc import Sequence
from pathlib import Path

from pubdef_core.evaluation.queries import query_frame
from pubdef_core.papers.sitawarin.render.beside import beside
from pubdef_core.report.tables import write_table


def square(folder: Path, *, results: Sequence[Path], table: str, paper: str | None) -> None:
    """Tables 3 and 12."""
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
    """Table 13."""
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
