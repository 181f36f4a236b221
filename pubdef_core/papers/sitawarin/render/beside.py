"""The published figures as further columns of our tables."""

from collections.abc import Mapping, Sequence

import pandas as pd

from pubdef_core.evaluation.published import published


def beside(
    frame: pd.DataFrame, table: str | None, paper: str | None, names: Sequence[str] | None = None
) -> pd.DataFrame:
    """Add `published_<column>` for each column that the paper prints for one of these rows.

    `names` are the paper's names for the rows; by default they are the first column.
    """
    if not table or not paper:
        return frame
    rows, figures = list(frame.iloc[:, 0] if names is None else names), published(table, paper)
    added: dict[str, list[float | None]] = {}
    for column, printed in figures[figures["row"].isin(rows)].groupby("column", sort=False):
        values: Mapping[str, float] = dict(zip(printed["row"], printed["value"], strict=True))
        added[f"published_{column}"] = [values.get(row) for row in rows]
    return frame.assign(**added)
