"""The figures that the two papers print, to set beside ours. They lie in `studies/published.yaml`."""

from collections.abc import Mapping, Sequence

import pandas as pd

from pubdef.study.catalogue import read
from pubdef_core.errors import PubDefError, suggest


def published(table: str, dataset: str) -> pd.DataFrame:
    """One table's figures for one data set, as `row`, `column`, `value` and `deviation`.

    Accuracies are in percent, and `deviation` is NaN where the paper gives none. The frame is empty where
    the paper has no such table for `dataset`.
    """
    tables = read("published")
    if table not in tables:
        raise PubDefError(f"There is no published table '{table}'. {suggest(table, tables)}")
    cells = []
    for row, columns in tables[table].get(dataset, {}).items():
        for column, printed in columns.items():
            if isinstance(printed, list):
                value, deviation = printed
                cells.append((row, column, value, deviation))
            else:
                cells.append((row, column, printed, None))
    types = {"row": str, "column": str, "value": float, "deviation": float}
    return pd.DataFrame(cells, columns=list(types)).astype(types)


def beside(
    frame: pd.DataFrame, table: str | None, paper: str | None, names: Sequence[str] | None = None
) -> pd.DataFrame:
    """Add `published_<column>` for each column that the paper prints for one of these rows.

    `names` are the paper's names for the rows; by default they are the first column.
    """
    if not table or not paper:
        return frame
    if names is None:
        names = list(frame.iloc[:, 0])
    figures = published(table, paper)
    added: dict[str, list[float | None]] = {}
    for column, printed in figures[figures["row"].isin(names)].groupby("column", sort=False):
        values: Mapping[str, float] = dict(zip(printed["row"], printed["value"], strict=True))
        added[f"published_{column}"] = [values.get(row) for row in names]
    return frame.assign(**added)
