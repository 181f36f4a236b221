"""`search: race`: the images of each heat, and which cells go on after it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pubdef_core.artifacts import write_json
from pubdef_core.data.splits import interleave
from pubdef_core.data.stores import ImageStore, write_images
from pubdef_core.evaluation.predictions import Predictions, Scored
from pubdef_core.evaluation.significance import clearly_above
from pubdef_core.study.race import Heat

Key = tuple[str, str]
"""A source and an attack."""


def heat_rows(labels: np.ndarray, heat: Heat) -> np.ndarray:
    """Shuffled, with each class in proportion, whatever the order of the files."""
    return np.sort(interleave(labels)[heat.start : heat.stop])


def draw_heat(folder: Path, *, images: Path, heat: Heat) -> None:
    test = ImageStore(images)
    rows, size = heat_rows(test.labels, heat), test.block_size
    drawn = np.concatenate([test.read(b)[rows[rows // size == b] % size] for b in np.unique(rows // size)])
    blocks = (drawn[start : start + size] for start in range(0, len(rows), size))
    shape, labels = test.task.shape, test.labels[rows]
    write_images(folder, blocks, labels=labels, index=rows, shape=shape, task=test.task, attributes={})


def records(heats: Sequence[Predictions]) -> dict[Key, tuple[Scored, np.ndarray]]:
    """Each cell of one target's heats, and its chance of being right on every image that the cell has met."""
    found: dict[Key, tuple[Scored, np.ndarray]] = {}
    for scores in heats:
        for cell, correct in zip(scores.cells[1:], scores.correct[1:], strict=True):
            first, earlier = found.get(key := (cell.source, cell.attack), (cell, np.empty(0)))
            found[key] = first, np.concatenate([earlier, correct])
    return found


def lowest(correct: dict[Key, np.ndarray], kept: int) -> list[Key]:
    """Up to `kept` cells, without those that a paired test puts above the lowest of all."""
    order = sorted(correct, key=lambda key: correct[key].mean())[:kept]
    return [key for key in order if not clearly_above(correct[key], correct[order[0]], len(correct))]


def survivors(targets: Sequence[Sequence[Predictions]], kept: int) -> list[Key]:
    """A cell stays while any target needs it."""
    found: set[Key] = set()
    for heats in targets:
        known, running = records(heats), (heats[-1].cells[n] for n in heats[-1].transfer_cells())
        found.update(lowest({(c.source, c.attack): known[c.source, c.attack][1] for c in running}, kept))
    return sorted(found)


def stopped(heats: Sequence[Predictions], whole: Sequence[Scored]) -> list[dict[str, object]]:
    """What is known of the cells that did not run on every image."""
    finished = {(cell.source, cell.attack) for cell in whole}
    return [
        {"cell": cell.settings(), "accuracy": round(100 * float(correct.mean()), 10), "n": len(correct)}
        for key, (cell, correct) in records(heats).items()
        if key not in finished
    ]


def shortlist(folder: Path, *, heat: Heat, scores: Sequence[Sequence[Path]]) -> None:
    write_json(folder / "cells.json", survivors([[*map(Predictions, own)] for own in scores], heat.kept))
