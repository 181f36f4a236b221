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
    """For each image: `clean` and `correct` as probabilities, `queries`, and any `distance`."""
    return folder / f"block-{block}.npz"


def _row(folder: Path) -> dict[str, Any]:
    record, blocks = json.loads((folder / RECORD).read_bytes()), []
    for block in range(record["blocks"]):
        with np.load(block_file(folder, block)) as file:
            blocks.append(dict(file))
    images = {name: np.concatenate([block[name] for block in blocks]).astype(float) for name in blocks[0]}
    accuracy, n = 100 * images["correct"].mean(), len(images["correct"])
    names = record["defense"], record["defense"], "", f"{record['method']}-{record['budget']}", "query"
    row = dict(zip(GRID_COLUMNS, (*names, accuracy, *wilson(accuracy, n), n), strict=True))
    row |= {
        "noise": record["noise"],
        "clean": 100 * images["clean"].mean(),
        "queries": images["queries"].mean(),
    }
    if (distance := images.get("distance")) is not None:
        found = distance[(distance > 0) & np.isfinite(distance)]
        row |= {"distance": found.mean() if len(found) else math.nan, "not_found": np.isinf(distance).sum()}
    return row


def query_frame(folders: Sequence[Path]) -> pd.DataFrame:
    """A row for each folder: the grid's columns, then `noise`, `clean` and the mean `queries` spent.

    For a hard-label attack, `accuracy` counts only errors within epsilon. `distance` is the mean ℓ∞ norm over
    the images that were classified correctly and then fooled, and `not_found` counts those never fooled.
    """
    return pd.DataFrame([_row(folder) for folder in folders], columns=[*GRID_COLUMNS, *_FURTHER])


def query_rows(folders: Sequence[Path]) -> pd.DataFrame:
    """As rows of `grid.csv`. The source is the defense itself."""
    return query_frame(folders)[GRID_COLUMNS]
