"""How a summary over repeats is shown: mean ± deviation beside the paper's, and as bars."""

import re
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pubdef_core.evaluation.published import published
from pubdef_core.report.figures import COLOURS
from pubdef_core.report.tables import MISSING, write_readable, write_table

_LABELS = {
    "baseline": "Baseline (no attack)",
    "success": "Attack success rate",
    "distortion": "Mean distortion",
}
_ENDINGS = {
    "-Unleaked": " without the leaked member",
    "-All-Leaked": " with every member leaked",
    "-Noisy": " with weight noise",
    "-Success": " attack success rate",
    "-Distortion": " distortion",
}


def label(row: str) -> str:
    """The paper's name for a row."""
    name = _LABELS.get(row) or row.title().replace("Adtrain", "AdTrain")
    return re.sub("|".join(_ENDINGS), lambda ending: _ENDINGS[ending[0]], name)


def heading(column: str) -> str:
    return column.replace("confidence-", "κ = ").replace("epsilon-", "ε = ")


def is_distortion(row: str) -> bool:
    return row.endswith("distortion")


def is_accuracy(row: str) -> bool:
    return not row.endswith(("distortion", "success"))


def with_published(summary: pd.DataFrame, table: str, paper: str | None) -> pd.DataFrame:
    """Add `published` and `published_deviation`, where the study names a data set of the paper."""
    if paper is None or (theirs := published(table, paper)).empty:
        return summary
    theirs = theirs.rename(columns={"value": "published", "deviation": "published_deviation"})
    return summary.merge(theirs, on=["row", "column"], how="left")


def _text(row: str, mean: float, deviation: float) -> str:
    decimals = 3 if is_distortion(row) else 1
    if np.isnan(mean):
        return MISSING
    return f"{mean:.{decimals}f}" + ("" if np.isnan(deviation) else f" ± {deviation:.{decimals}f}")


def write_summary(summary: pd.DataFrame, stem: Path, caption: str) -> None:
    """The CSV has a line of numbers for each cell. Markdown and LaTeX have the paper's layout."""
    write_table(summary, stem, caption)
    rows: dict[str, dict[str, str]] = {row: {"Algorithm": label(row)} for row in summary["row"]}
    for column, cells in summary.groupby("column", sort=False):
        compared = "published" in cells and cells["published"].notna().any()
        for cell in cells.to_dict("records"):
            row = cell["row"]
            rows[row][heading(column)] = _text(row, cell["mean"], cell["deviation"])
            if compared:
                rows[row][f"{heading(column)}, paper"] = _text(
                    row, cell["published"], cell["published_deviation"]
                )
    write_readable(pd.DataFrame(rows.values()), stem, caption)


def bar_chart(summary: pd.DataFrame, title: str, unit: str) -> Figure:
    """A group for each column and a bar for each row. Whiskers are deviations; dots are the paper's."""
    rows, columns = list(summary["row"].unique()), list(summary["column"].unique())
    colours = COLOURS if len(rows) <= len(COLOURS) else [mpl.colormaps["tab20"](n) for n in range(20)]
    figure = Figure(figsize=(4.5 + len(columns) * (0.5 + 0.11 * len(rows)), max(3.2, 1 + 0.2 * len(rows))))
    axes, width = figure.subplots(), 0.85 / len(rows)
    for number, row in enumerate(rows):
        cells = summary[summary["row"] == row].set_index("column").reindex(columns)
        x = np.arange(len(columns)) + (number - (len(rows) - 1) / 2) * width
        style: dict[str, Any] = {"color": colours[number % len(colours)], "error_kw": {"lw": 0.7}}
        hatch = "//" * (number // len(colours))
        axes.bar(x, cells["mean"], width, yerr=cells["deviation"], label=label(row), hatch=hatch, **style)
        if "published" in cells:
            name = "Zhou et al." if number == 0 else None
            axes.plot(x, cells["published"], "o", ms=3, mfc="white", mec="black", clip_on=False, label=name)
    axes.set_xticks(range(len(columns)), map(heading, columns))
    axes.set_ylim(0, 100 if unit.endswith("(%)") else None)
    axes.set_ylabel(unit)
    figure.suptitle(title, fontweight="bold")
    axes.grid(axis="y")
    figure.legend(loc="outside right center", fontsize=8)
    return figure
