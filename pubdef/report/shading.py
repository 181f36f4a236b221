"""A defense's source × attack heat map, as the page's template takes it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pubdef.report.grid import own_white_box
from pubdef.study.groups import GROUPS
from pubdef_core.evaluation.predictions import Predictions, Scored

CHANGES = (-80, -40, -15, -5, 0, 5, 15)
_COLOURS = np.array(
    [
        (127, 20, 30),
        (200, 62, 44),
        (247, 160, 108),
        (253, 220, 184),
        (250, 250, 247),
        (184, 214, 238),
        (96, 160, 214),
    ]
)


def shade(change: float) -> str:
    """The style of a cell `change` points from clean accuracy. One scale serves every defense."""
    colour = "".join(f"{round(np.interp(change, CHANGES, channel)):02x}" for channel in _COLOURS.T)
    return f"background:#{colour}" + (";color:#fff" if change < -33 else "")


class Entry(NamedTuple):
    cell: Scored
    accuracy: float
    n: int
    is_worst: bool = False


@dataclass(frozen=True)
class SourceRow:
    source: str
    group: str
    trained_on: bool
    cells: dict[str, Entry]
    """By attack."""


@dataclass(frozen=True)
class HeatMap:
    attacks: list[str]
    """The paper's attacks come first."""
    in_paper: int
    """How many of them are the paper's."""
    rows: list[SourceRow]
    """By group, with the sources that make no transfer attack last."""


def arrange(scores: Predictions) -> HeatMap:
    own, trained_on = own_white_box(scores), {source for source, _ in scores.against}
    rows: dict[str, SourceRow] = {}
    in_paper: dict[str, bool] = {}
    whole, worst = (number for number in range(1, len(scores.cells)) if number != own), scores.worst_cell()
    entries = [Entry(scores.cells[k], scores.accuracy(k), len(scores.labels), k == worst) for k in whole]
    entries += [Entry(*early) for early in scores.stopped]
    for entry in entries:
        cell = entry.cell
        row = rows.setdefault(cell.source, SourceRow(cell.source, cell.group, cell.source in trained_on, {}))
        row.cells[cell.attack] = entry
        in_paper[cell.attack] = in_paper.get(cell.attack, False) or cell.in_paper
    public = {entry.cell.source for entry in entries if entry.cell.threat == "transfer"}
    places: dict[str, int] = {group: place for place, group in enumerate(GROUPS)}
    return HeatMap(
        sorted(in_paper, key=lambda attack: not in_paper[attack]),
        sum(in_paper.values()),
        sorted(rows.values(), key=lambda row: (row.source not in public, places.get(row.group, len(places)))),
    )
