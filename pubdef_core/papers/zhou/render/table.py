"""Tables 3 to 14 and their bar charts: every defense, against an attacker who holds one member."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.papers.zhou import measures as rows
from pubdef_core.papers.zhou.render.layout import bar_chart, is_accuracy, with_published, write_summary
from pubdef_core.report.figures import save_figure

ATTACKS = {"l2": "ℓ2 Carlini–Wagner", "linf": "ℓ∞ PGD"}


def render(
    folder: Path, *, norm: str, aim: str, sizes: Sequence[int], paper: str | None, scores: Mapping[str, Any]
) -> None:
    pool, minimal = Predictions(Path(scores["pool"])), norm == "l2"
    measures = list(rows.pool_rows(pool, sizes, minimal=minimal))
    if "exposed" in scores:
        measures += rows.exposed_rows(Predictions(Path(scores["exposed"])))
    if "retrained" in scores:
        measures += rows.retrained_rows(Predictions(Path(scores["retrained"])), minimal=minimal)
    for member in scores["noisy"]:
        measures += rows.noisy_member_rows(Predictions(Path(member)), sizes)
    measures += rows.noisy_pool_rows(Predictions(Path(scores["noisy_pool"])), sizes)
    measures.sort(key=lambda measure: not is_accuracy(measure.row))
    summary = with_published(rows.summarise(measures), f"zhou-{norm}-{aim}", paper)

    title = f"{aim.capitalize()} {ATTACKS[norm]} from a leaked member"
    caption = (
        f"{title}: accuracy and success in percent, and distortion in ℓ2, on {len(pool.labels):,} images. "
        f"Mean ± deviation over {len(scores['noisy'])} repeat(s)."
    )
    write_summary(summary, folder / "table", caption)
    save_figure(
        bar_chart(summary[summary["row"].map(is_accuracy)], title, "Accuracy (%)"), folder / "accuracy"
    )
