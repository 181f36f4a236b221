"""The tables and bar charts of Zhou et al.: means and deviations over repeats, beside the paper's."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pubdef.report.figures import COLOURS, save_figure
from pubdef.report.papers import zhou_measures
from pubdef.report.papers.zhou_measures import Measure, clean_rows, sub_ensemble_rows, summarise
from pubdef.report.published import published
from pubdef.report.tables import MISSING, write_readable, write_table
from pubdef_core.evaluation.predictions import Predictions

ATTACKS = {"l2": "ℓ2 Carlini–Wagner", "linf": "ℓ∞ PGD"}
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
    theirs = published(table, paper or "")
    if theirs.empty:
        return summary
    theirs = theirs.rename(columns={"value": "published", "deviation": "published_deviation"})
    return summary.merge(theirs, on=["row", "column"], how="left")


def _text(row: str, mean: float, deviation: float) -> str:
    decimals = 3 if is_distortion(row) else 1
    if np.isnan(mean):
        return MISSING
    if np.isnan(deviation):
        return f"{mean:.{decimals}f}"
    return f"{mean:.{decimals}f} ± {deviation:.{decimals}f}"


def write_summary(summary: pd.DataFrame, stem: Path, caption: str) -> None:
    """Write a CSV file with a line for each cell, and Markdown and LaTeX in the paper's layout."""
    write_table(summary, stem, caption)
    rows: dict[str, dict[str, str]] = {row: {"Algorithm": label(row)} for row in summary["row"]}
    for column, cells in summary.groupby("column", sort=False):
        compared = "published" in cells and cells["published"].notna().any()
        for cell in cells.to_dict("records"):
            row = cell["row"]
            rows[row][heading(column)] = _text(row, cell["mean"], cell["deviation"])
            if compared:
                theirs = _text(row, cell["published"], cell["published_deviation"])
                rows[row][f"{heading(column)}, paper"] = theirs
    write_readable(pd.DataFrame(rows.values()), stem, caption)


def bar_chart(summary: pd.DataFrame, title: str, unit: str) -> Figure:
    """Draw a group for each column and a bar for each row. Whiskers are deviations; dots are the paper's."""
    rows = list(summary["row"].unique())
    columns = list(summary["column"].unique())
    colours: Sequence[Any] = COLOURS
    if len(rows) > len(COLOURS):
        colours = [mpl.colormaps["tab20"](number) for number in range(20)]
    figure = Figure(figsize=(4.5 + len(columns) * (0.5 + 0.11 * len(rows)), max(3.2, 1 + 0.2 * len(rows))))
    axes = figure.subplots()
    width = 0.85 / len(rows)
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


def _accuracies_first(measures: Iterable[Measure]) -> list[Measure]:
    return sorted(measures, key=lambda measure: not is_accuracy(measure.row))


def _save_chart(
    summary: pd.DataFrame, shown: Callable[[str], bool], title: str, unit: str, stem: Path
) -> None:
    """Save a bar chart of the rows that are `shown`."""
    save_figure(bar_chart(summary[summary["row"].map(shown)], title, unit), stem)


def leaked_member(
    folder: Path, *, norm: str, aim: str, sizes: Sequence[int], paper: str | None, scores: Mapping[str, Any]
) -> None:
    """Tables 3 to 14 and their bar charts: every defense, against an attacker who holds one member."""
    pool = Predictions(Path(scores["pool"]))
    minimal = norm == "l2"
    measures = list(zhou_measures.pool_rows(pool, sizes, minimal=minimal))
    if "exposed" in scores:
        measures += zhou_measures.exposed_rows(Predictions(Path(scores["exposed"])))
    if "retrained" in scores:
        measures += zhou_measures.retrained_rows(Predictions(Path(scores["retrained"])), minimal=minimal)
    for member in scores["noisy"]:
        measures += zhou_measures.noisy_member_rows(Predictions(Path(member)), sizes)
    measures += zhou_measures.noisy_pool_rows(Predictions(Path(scores["noisy_pool"])), sizes)
    summary = with_published(summarise(_accuracies_first(measures)), f"zhou-{norm}-{aim}", paper)

    title = f"{aim.capitalize()} {ATTACKS[norm]} from a leaked member"
    caption = (
        f"{title}: accuracy and success in percent, and distortion in ℓ2, on {len(pool.labels):,} images. "
        f"Mean ± deviation over {len(scores['noisy'])} repeat(s)."
    )
    write_summary(summary, folder / "table", caption)
    _save_chart(summary, is_accuracy, title, "Accuracy (%)", folder / "accuracy")


def weight_noise(folder: Path, *, scores: Mapping[str, Path], usual: str, paper: str | None) -> None:
    """Table 2: what weight noise costs on clean images.

    `scores` are by the deviation of the noise. `usual` is the one that the other tables use.
    """
    names = {"0": "original", usual: "random-weight"}
    measures: list[Measure] = []
    for level, path in scores.items():
        measures += clean_rows(names.get(level, f"random-weight-std-{level}"), Predictions(path))
    summary = with_published(summarise(measures), "zhou-table-2", paper)
    caption = f"Clean accuracy in percent, as mean ± deviation over members. Random-Weight has σ = {usual}."
    write_summary(summary, folder / "table", caption)
    save_figure(bar_chart(summary, "Weight noise on clean images", "Accuracy (%)"), folder / "accuracy")


def sub_ensembles(folder: Path, *, scores: Mapping[str, Mapping[str, Any]]) -> None:
    """Figures 14 to 17: random sub-ensembles, against an attacker who holds one."""
    for aim, paths in scores.items():
        held = [Predictions(Path(path)) for path in paths["held"]]
        drawn = {level: Predictions(Path(path)) for level, path in paths["drawn"].items()}
        measures = sub_ensemble_rows(Predictions(Path(paths["single"])), held, drawn)
        summary = summarise(_accuracies_first(measures))
        title = f"{aim.capitalize()} ℓ2 Carlini–Wagner from a leaked vote of {len(held[0].members)}"
        caption = (
            f"{title}: accuracy and success in percent, and distortion in ℓ2. "
            f"Mean ± deviation over {len(held)} repeat(s)."
        )
        write_summary(summary, folder / aim, caption)
        _save_chart(summary, is_accuracy, title, "Accuracy (%)", folder / f"{aim}-accuracy")
        _save_chart(summary, is_distortion, title, "Mean ℓ2 distortion", folder / f"{aim}-distortion")
