"""What the variants of a defense achieve. Accuracies are in percent; worst cases count transfer cells."""

import math
from collections.abc import Sequence

import pandas as pd
from scipy.special import stdtrit

from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.study.ablations import Variant
from pubdef_core.study.base import GROUPS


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
            {"row": variant.row, "against": ", ".join(variant.sources), "clean": scores.accuracy(0)}
            | groups
            | {"worst": min(groups.values(), default=math.nan), "model": scores.attributes["model"]}
        )
    frame = pd.DataFrame(rows)
    return frame[["row", "against", "clean", *attacking_groups(frame), "worst", "model"]]


def attacking_groups(frame: pd.DataFrame) -> list[str]:
    return [group for group in GROUPS if group in frame]


def t_margin(values: pd.Series) -> float:
    """Half the width of Student's 95% interval for the mean. One value has none."""
    return float(stdtrit(len(values) - 1, 0.975) * values.sem()) if len(values) > 1 else math.nan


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
    columns, means = [*attacking_groups(frame), "worst"], {}
    for group in GROUPS:
        trained = [group in variant.groups for variant in variants]
        if (any(trained) or group in frame) and included in trained:
            means[group] = frame.loc[[flag == included for flag in trained], columns].mean()
    return pd.DataFrame.from_dict(means, orient="index", columns=columns)
