"""`search: race`: the images of each rung, and which cells go on after it."""

from collections.abc import Sequence

import numpy as np

from pubdef_core.evaluation.predictions import Predictions, Scored, Stopped
from pubdef_core.significance import clearly_above

Key = tuple[str, str]
"""A source and an attack."""


def records(rungs: Sequence[Predictions]) -> dict[Key, tuple[Scored, np.ndarray]]:
    """Each cell of one target's rungs, and its chance of being right on every image that the cell has met."""
    found: dict[Key, tuple[Scored, np.ndarray]] = {}
    for scores in rungs:
        for cell, correct in zip(scores.cells[1:], scores.correct[1:], strict=True):
            first, earlier = found.get(key := (cell.source, cell.attack), (cell, np.empty(0)))
            found[key] = first, np.concatenate([earlier, correct])
    return found


def lowest(correct: dict[Key, np.ndarray], kept: int) -> list[Key]:
    """Up to `kept` cells, without those that a paired test puts above the lowest of all."""
    order = sorted(correct, key=lambda key: correct[key].mean())[:kept]
    return [key for key in order if not clearly_above(correct[key], correct[order[0]], len(correct))]


def stopped(rungs: Sequence[Predictions], whole: Sequence[Scored]) -> list[Stopped]:
    """What is known of the cells that did not run on every image."""
    finished = {(cell.source, cell.attack) for cell in whole}
    return [
        Stopped(cell, round(100 * float(correct.mean()), 10), len(correct))
        for key, (cell, correct) in records(rungs).items()
        if key not in finished
    ]


def stopped_alone(rungs: Sequence[Predictions], kept: Sequence[int]) -> list[Stopped]:
    """The cells that would have stopped if no other model had been in the race."""
    found: list[Stopped] = []
    for number, most in enumerate(kept):
        known, gone = (
            records(rungs[: number + 1]),
            {(early.cell.source, early.cell.attack) for early in found},
        )
        entered = (rungs[number].cells[n] for n in rungs[number].transfer_cells())
        running = {key: known[key][1] for cell in entered if (key := (cell.source, cell.attack)) not in gone}
        going = lowest(running, most)
        found += [
            Stopped(known[k][0], 100 * own.mean(), len(own)) for k, own in running.items() if k not in going
        ]
    return found
