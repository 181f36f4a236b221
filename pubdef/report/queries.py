"""What query attacks found, read from their folders with no model loaded."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pubdef.report.grid import GRID_COLUMNS, wilson

RECORD = "query.json"
_FURTHER = ["noise", "clean", "queries", "distance", "not_found"]


def block_file(folder: Path, block: int) -> Path:
    """Name the file of one block's results.

    For each image it holds `clean` and `correct` as probabilities, `queries`, and any `distance`.
    """
    return folder / f"block-{block}.npz"


def _per_image(folder: Path, count: int) -> dict[str, np.ndarray]:
    """Join the arrays of so many blocks."""
    blocks = []
    for block in range(count):
        with np.load(block_file(folder, block)) as file:
            blocks.append(dict(file))
    return {name: np.concatenate([block[name] for block in blocks]).astype(float) for name in blocks[0]}


def _row(folder: Path) -> dict[str, Any]:
    record = json.loads((folder / RECORD).read_bytes())
    images = _per_image(folder, record["blocks"])
    accuracy = 100 * images["correct"].mean()
    n = len(images["correct"])
    low, high = wilson(accuracy, n)
    row = {
        "defense": record["defense"],
        "source": record["defense"],
        "group": "",
        "attack": f"{record['method']}-{record['budget']}",
        "threat": "query",
        "accuracy": accuracy,
        "ci_low": low,
        "ci_high": high,
        "n": n,
        "noise": record["noise"],
        "clean": 100 * images["clean"].mean(),
        "queries": images["queries"].mean(),
    }
    if "distance" in images:
        distance = images["distance"]
        fooled = distance[(distance > 0) & np.isfinite(distance)]
        row["distance"] = fooled.mean() if len(fooled) else math.nan
        row["not_found"] = np.isinf(distance).sum()
    return row


def query_frame(folders: Sequence[Path]) -> pd.DataFrame:
    """A row for each folder: the grid's columns, then `noise`, `clean` and the mean `queries` spent.

    For a hard-label attack, `accuracy` counts only errors within epsilon. `distance` is the mean ℓ∞ norm over
    the images that were classified correctly and then fooled, and `not_found` counts those never fooled.
    """
    return pd.DataFrame([_row(folder) for folder in folders], columns=[*GRID_COLUMNS, *_FURTHER])


def query_rows(folders: Sequence[Path]) -> pd.DataFrame:
    """Tabulate the query attacks as rows of `grid.csv`. The source is the defense itself."""
    return query_frame(folders)[GRID_COLUMNS]
