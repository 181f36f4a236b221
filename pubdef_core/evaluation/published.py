"""The figures that the two papers print, to set beside ours. They lie in `studies/published.yaml`."""

from functools import cache
from typing import Any

import pandas as pd
import yaml

from pubdef_core.errors import PubDefError, suggest
from pubdef_core.locations import STUDIES


@cache
def _tables() -> dict[str, Any]:
    return dict(yaml.safe_load((STUDIES / "published.yaml").read_text(encoding="utf-8")))


def published(table: str, dataset: str) -> pd.DataFrame:
    """One table's figures for one data set, as `row`, `column`, `value` and `deviation`.

    Accuracies are in percent, and `deviation` is NaN where the paper gives none. The frame is empty where
    the paper has no such table for `dataset`.
    """
    tables = _tables()
    if table not in tables:
        raise PubDefError(f"There is no published table '{table}'. {suggest(table, tables)}")
    cells = [
        (row, column, *(cell if isinstance(cell, list) else (cell, None)))
        for row, columns in tables[table].get(dataset, {}).items()
        for column, cell in columns.items()
    ]
    types = {"row": str, "column": str, "value": float, "deviation": float}
    return pd.DataFrame(cells, columns=list(types)).astype(types)
