"""Lists the cells that go on after one rung of a race."""

from collections.abc import Sequence
from pathlib import Path

from pubdef_core.artifacts import write_json
from pubdef_core.evaluation.predictions import Predictions
from pubdef_core.evaluation.race import Key, lowest, records
from pubdef_core.study.race import Rung


def survivors(targets: Sequence[Sequence[Predictions]], kept: int) -> list[Key]:
    """A cell stays while any target needs it."""
    found: set[Key] = set()
    for rungs in targets:
        known, running = records(rungs), (rungs[-1].cells[n] for n in rungs[-1].transfer_cells())
        found.update(lowest({(c.source, c.attack): known[c.source, c.attack][1] for c in running}, kept))
    return sorted(found)


def shortlist(folder: Path, *, rung: Rung, scores: Sequence[Sequence[Path]]) -> None:
    write_json(folder / "cells.json", survivors([[*map(Predictions, own)] for own in scores], rung.kept))
