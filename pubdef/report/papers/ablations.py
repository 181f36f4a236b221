"""The accuracies of the variants of PubDef, as tables and curves. Worst cases count transfer cells."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy.special import stdtrit

from pubdef.inputs.models.card import RECORD
from pubdef.report.figures import save_figure
from pubdef.report.published import beside
from pubdef.report.tables import write_table
from pubdef.study.ablations import Variant
from pubdef.study.groups import GROUPS
from pubdef_core.evaluation.predictions import Predictions

MARGINS = "A margin is half of Student's 95% interval over the repeats."


def worst_by_group(scores: Predictions) -> dict[str, float]:
    """The accuracy under the best attack from each group of sources."""
    worst: dict[str, float] = {}
    for number in scores.transfer_cells():
        group = scores.cells[number].group
        worst[group] = min(worst.get(group, math.inf), scores.accuracy(number))
    return worst


def variant_frame(variants: Sequence[Variant]) -> pd.DataFrame:
    """A row for each model: `row`, `against`, `clean`, each attacking group, `worst` and `model`."""
    rows = []
    for variant in variants:
        scores = Predictions(variant.predictions)
        groups = worst_by_group(scores)
        rows.append(
            {
                "row": variant.row,
                "against": ", ".join(variant.sources),
                "clean": scores.accuracy(0),
                **groups,
                "worst": min(groups.values(), default=math.nan),
                "model": scores.attributes["model"],
            }
        )
    frame = pd.DataFrame(rows)
    return frame[["row", "against", "clean", *attacking_groups(frame), "worst", "model"]]


def attacking_groups(frame: pd.DataFrame) -> list[str]:
    return [group for group in GROUPS if group in frame]


def t_margin(values: pd.Series) -> float:
    """Half the width of Student's 95% interval for the mean. One value has none."""
    if len(values) < 2:
        return math.nan
    return float(stdtrit(len(values) - 1, 0.975) * values.sem())


def over_repeats(frame: pd.DataFrame) -> pd.DataFrame:
    """For each `row` of a `variant_frame`, the means and their margins."""
    rows = frame.groupby("row", sort=False)
    return rows.agg(
        repeats=("clean", "size"),
        clean=("clean", "mean"),
        clean_margin=("clean", t_margin),
        worst=("worst", "mean"),
        worst_margin=("worst", t_margin),
    ).reset_index()


def by_membership(variants: Sequence[Variant], frame: pd.DataFrame, *, included: bool) -> pd.DataFrame:
    """Figure 9: for each group, the mean over the models that were, or were not, trained against it."""
    columns = [*attacking_groups(frame), "worst"]
    means = {}
    for group in GROUPS:
        trained = [group in variant.groups for variant in variants]
        is_in_study = any(trained) or group in frame
        chosen = [was_trained == included for was_trained in trained]
        if is_in_study and any(chosen):
            means[group] = frame.loc[chosen, columns].mean()
    return pd.DataFrame.from_dict(means, orient="index", columns=columns)


def write_models(folder: Path, variants: Sequence[Variant]) -> pd.DataFrame:
    """Write the table `models`, which lists the models behind an ablation's rows, and return it."""
    frame = variant_frame(variants)
    caption = (
        "Each model's accuracy (%) on clean images, and under the best attack from each group and from all."
    )
    write_table(frame, folder / "models", caption)
    return frame


def accuracies(
    folder: Path, *, variants: Sequence[Variant], table: str, subject: str, paper: str | None
) -> None:
    """Tables 9 and 10: each variant's clean and worst-case accuracy."""
    frame = write_models(folder, variants)[["row", "clean", "worst"]]
    caption = f"Accuracy (%) on clean images and under the best transfer attack, {subject}."
    write_table(beside(frame, table, paper), folder / "table", caption)


def copies(folder: Path, *, variants: Sequence[Variant], paper: str | None) -> None:
    """Accuracy by the number of stored copies of each attack."""
    frame = write_models(folder, variants)[["row", "clean", "worst"]]
    frame = frame.assign(change=frame["worst"] - frame["worst"].iloc[0])
    caption = "Accuracy (%) by the number of stored copies of each attack, and the change from the first row."
    write_table(beside(frame, "copies", paper), folder / "table", caption)


def selections(
    folder: Path, *, variants: Sequence[Variant], automatic: Mapping[str, Path], paper: str | None
) -> None:
    """Table 8: sources drawn at random, and what each defense with `against: auto` chose."""
    frame = over_repeats(write_models(folder, variants))
    # The paper defines its one "all random" row both ways.
    names = ["all-random" if row.startswith("all-random") else row for row in frame["row"]]
    caption = f"Accuracy (%) with sources drawn at random. {MARGINS}"
    write_table(beside(frame, "table-8", paper, names), folder / "table", caption)
    rows = []
    for name, model in automatic.items():
        for stage in json.loads((model / RECORD).read_bytes()):
            for candidate in stage["candidates"]:
                rows.append({"defense": name, "kept": candidate["candidate"] == stage["chosen"], **candidate})
    if rows:
        caption = "The candidates of automatic selection, their validation accuracy (%), and their reasons."
        write_table(pd.DataFrame(rows), folder / "selection", caption)


def source_counts(folder: Path, *, variants: Sequence[Variant], title: str) -> None:
    """Figures 4 and 10: accuracy by the number of sources that PubDef is trained against."""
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
