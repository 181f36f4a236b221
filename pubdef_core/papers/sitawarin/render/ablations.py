"""Tables of the variants of PubDef."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from pubdef_core.evaluation.selection import RECORD
from pubdef_core.papers.sitawarin.ablation_scores import over_repeats, variant_frame
from pubdef_core.papers.sitawarin.render.beside import beside
from pubdef_core.report.tables import write_table
from pubdef_core.study.ablations import Variant

MARGINS = "A margin is half of Student's 95% interval over the repeats."


def write_models(folder: Path, variants: Sequence[Variant]) -> pd.DataFrame:
    """Every ablation lists the models behind its rows."""
    frame = variant_frame(variants)
    caption = (
        "Each model's accuracy (%) on clean images, and under the best attack from each group and from all."
    )
    write_table(frame, folder / "models", caption)
    return frame


def accuracies(
    folder: Path, *, variants: Sequence[Variant], table: str, subject: str, paper: str | None
) -> None:
    """Tables 9 and 10."""
    frame = write_models(folder, variants)[["row", "clean", "worst"]]
    caption = f"Accuracy (%) on clean images and under the best transfer attack, {subject}."
    write_table(beside(frame, table, paper), folder / "table", caption)


def copies(folder: Path, *, variants: Sequence[Variant], paper: str | None) -> None:
    frame = write_models(folder, variants)[["row", "clean", "worst"]]
    frame = frame.assign(change=frame["worst"] - frame["worst"].iloc[0])
    caption = "Accuracy (%) by the number of stored copies of each attack, and the change from the first row."
    write_table(beside(frame, "copies", paper), folder / "table", caption)


def selections(
    folder: Path, *, variants: Sequence[Variant], automatic: Mapping[str, Path], paper: str | None
) -> None:
    """Table 8, and what each defense with `against: auto` chose."""
    frame = over_repeats(write_models(folder, variants))
    # The paper defines its one "all random" row both ways.
    names = ["all-random" if row.startswith("all-random") else row for row in frame["row"]]
    caption = f"Accuracy (%) with sources drawn at random. {MARGINS}"
    write_table(beside(frame, "table-8", paper, names), folder / "table", caption)
    rows = [
        {"defense": name, "kept": candidate["candidate"] == stage["chosen"], **candidate}
        for name, model in automatic.items()
        for stage in json.loads((model / RECORD).read_bytes())
        for candidate in stage["candidates"]
    ]
    if rows:
        caption = "The candidates of automatic selection, their validation accuracy (%), and their reasons."
        write_table(pd.DataFrame(rows), folder / "selection", caption)
