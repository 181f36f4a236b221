"""What the rungs of a search say of one model: which cells are behind, and which were stopped."""

from collections.abc import Sequence
from typing import TypedDict

from pubdef_core.evaluation.predictions import Predictions, Scored, Stopped
from pubdef_core.evaluation.significance import clearly_above


class Effort(TypedDict):
    """What one attack of the search cost, and the accuracy that it left on `n` images."""

    threat: str
    source: str
    attack: str
    passes: int
    accuracy: float
    n: int


def beaten(scores: Predictions, cells: Sequence[int]) -> set[int]:
    """Find the `cells` that a paired test puts above the lowest cell of the same attacker."""
    found = set()
    unharmed = {cell: scores.unharmed(cell) for cell in cells}
    shares = {cell: scores.unharmed_share(cell) for cell in cells}
    for cell in cells:
        rivals = [other for other in cells if scores.cells[other].threat == scores.cells[cell].threat]
        lowest = min(rivals, key=lambda rival: shares[rival])
        if clearly_above(unharmed[cell], unharmed[lowest], len(rivals)):
            found.add(cell)
    return found


def _latest(rungs: Sequence[Predictions]) -> dict[tuple[str, str], Stopped]:
    """Each cell's figure on the most images that it has met."""
    found = {}
    for scores in rungs:
        for number, cell in enumerate(scores.cells[1:], 1):
            found[cell.source, cell.attack] = Stopped(cell, scores.accuracy(number), len(scores.labels))
    return found


def stopped(rungs: Sequence[Predictions], whole: Sequence[Scored]) -> list[Stopped]:
    """List the cells of the `rungs` that are not in `whole`, each with its latest figure."""
    finished = {(cell.source, cell.attack) for cell in whole}
    return [entry for key, entry in _latest(rungs).items() if key not in finished]


def effort(rungs: Sequence[Predictions]) -> list[Effort]:
    """List each gradient attack of the search, with its counted or else its planned passes."""
    return [
        Effort(
            threat=cell.threat,
            source=cell.source,
            attack=cell.attack,
            passes=round(cell.backward_passes or 0) or cell.passes,
            accuracy=accuracy,
            n=images,
        )
        for cell, accuracy, images in _latest(rungs).values()
        if cell.passes and cell.threat in ("transfer", "twin")
    ]
