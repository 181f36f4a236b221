"""A defense's source × attack heat map, as the page's template takes it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pubdef.report.grid import own_white_box
from pubdef.study.groups import GROUPS
from pubdef_core.evaluation.predictions import Predictions, Scored

CHANGES = (-80, -40, -15, -5, 0, 5, 15)
"""The points from clean accuracy that `_COLOURS` stand for."""
DARK = -33
"""Below this change, a cell needs white type."""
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
    """Return the CSS of a cell that is `change` points from clean accuracy. All defenses share the scale."""
    colour = "".join(f"{round(np.interp(change, CHANGES, channel)):02x}" for channel in _COLOURS.T)
    if change < DARK:
        return f"background:#{colour};color:#fff"
    return f"background:#{colour}"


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


def _entries(scores: Predictions) -> list[Entry]:
    """List every attacked cell but the white-box attack on the defense itself."""
    own = own_white_box(scores)
    worst = scores.worst_cell()
    entries = []
    for number, cell in enumerate(scores.cells):
        if number not in (0, own):
            entries.append(Entry(cell, scores.accuracy(number), len(scores.labels), is_worst=number == worst))
    return entries + [Entry(*early) for early in scores.stopped]


def _place(row: SourceRow) -> tuple[bool, int]:
    """A sort key for the order of `HeatMap.rows`."""
    transfers = any(entry.cell.threat == "transfer" for entry in row.cells.values())
    groups = [*GROUPS, row.group]
    return not transfers, groups.index(row.group)


def arrange(scores: Predictions) -> HeatMap:
    """Lay a defense's cells out, with a row for each source and a column for each attack."""
    entries = _entries(scores)
    trained_on = {source for source, _ in scores.against}
    rows: dict[str, SourceRow] = {}
    for entry in entries:
        cell = entry.cell
        if cell.source not in rows:
            rows[cell.source] = SourceRow(cell.source, cell.group, cell.source in trained_on, cells={})
        rows[cell.source].cells[cell.attack] = entry
    attacks = dict.fromkeys(entry.cell.attack for entry in entries)
    in_paper = {entry.cell.attack for entry in entries if entry.cell.in_paper}
    return HeatMap(
        attacks=sorted(attacks, key=lambda attack: attack not in in_paper),
        in_paper=len(in_paper),
        rows=sorted(rows.values(), key=_place),
    )
