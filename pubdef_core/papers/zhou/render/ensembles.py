"""Figures 14 to 17: random sub-ensembles, against an attacker who holds one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.papers.zhou.measures import sub_ensemble_rows, summarise
from pubdef_core.papers.zhou.render.layout import bar_chart, is_accuracy, is_distortion, write_summary
from pubdef_core.report.figures import save_figure


def render(folder: Path, *, scores: Mapping[str, Mapping[str, Any]]) -> None:
    for aim, paths in scores.items():
        held = [Predictions(Path(path)) for path in paths["held"]]
        drawn = {level: Predictions(Path(path)) for level, path in paths["drawn"].items()}
        measures = sub_ensemble_rows(Predictions(Path(paths["single"])), held, drawn)
        summary = summarise(sorted(measures, key=lambda measure: not is_accuracy(measure.row)))
        title = f"{aim.capitalize()} ℓ2 Carlini–Wagner from a leaked vote of {len(held[0].members)}"
        caption = (
            f"{title}: accuracy and success in percent, and distortion in ℓ2. "
            f"Mean ± deviation over {len(held)} repeat(s)."
        )
        write_summary(summary, folder / aim, caption)
        for name, shown, unit in (
            ("accuracy", is_accuracy, "Accuracy (%)"),
            ("distortion", is_distortion, "Mean ℓ2 distortion"),
        ):
            save_figure(bar_chart(summary[summary["row"].map(shown)], title, unit), folder / f"{aim}-{name}")
