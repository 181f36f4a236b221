"""Table 2: what weight noise costs on clean images."""

from collections.abc import Mapping
from pathlib import Path

from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.papers.zhou.measures import clean_rows, summarise
from pubdef_core.papers.zhou.render.layout import bar_chart, with_published, write_summary
from pubdef_core.report.figures import save_figure


def render(folder: Path, *, scores: Mapping[str, Path], usual: str, paper: str | None) -> None:
    """`scores` are by the deviation of the noise. `usual` is the one that the other tables use."""
    names = {"0": "original", usual: "random-weight"}
    summary = summarise(
        measure
        for level, path in scores.items()
        for measure in clean_rows(names.get(level, f"random-weight-std-{level}"), Predictions(path))
    )
    summary = with_published(summary, "zhou-table-2", paper)
    caption = f"Clean accuracy in percent, as mean ± deviation over members. Random-Weight has σ = {usual}."
    write_summary(summary, folder / "table", caption)
    save_figure(bar_chart(summary, "Weight noise on clean images", "Accuracy (%)"), folder / "accuracy")
