"""Accuracy against the number of sources."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from pubdef_core.papers.sitawarin.ablation_scores import over_repeats
from pubdef_core.papers.sitawarin.render.ablations import MARGINS, write_models
from pubdef_core.report.figures import save_figure
from pubdef_core.report.tables import write_table
from pubdef_core.study.ablations import Variant


def source_counts(folder: Path, *, variants: Sequence[Variant], title: str) -> None:
    """Figures 4 and 10."""
    frame = over_repeats(write_models(folder, variants))
    repeated = frame["repeats"].max() > 1
    figure = Figure(figsize=(4.8, 3.2))
    axes = figure.subplots()
    for column, label in (("clean", "clean"), ("worst", "best transfer attack")):
        margins = frame[f"{column}_margin"] if repeated else None
        axes.errorbar(list(frame["row"]), frame[column], margins, marker="o", capsize=3, label=label)
    low, high = axes.get_ylim()
    axes.set(title=title, xlabel="groups × sources of each", ylabel="accuracy (%)")
    axes.set_ylim(max(low, 0), min(high, 100))
    axes.grid(axis="y")
    axes.legend()
    save_figure(figure, folder / "figure")
    if repeated:
        write_table(frame, folder / "table", f"{title} (%). {MARGINS}")
    else:
        write_table(frame[["row", "clean", "worst"]], folder / "table", f"{title} (%).")
