"""The heats of `search: race`. Which cells reach a heat is known only once the one before it has run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pubdef_core.plan import attacks
from pubdef_core.plan.definitions import Scoring
from pubdef_core.plan.plan import Plan
from pubdef_core.study.race import Heat, heats
from pubdef_core.study.requests import Cell


class Shortlist(NamedTuple):
    heat: Heat
    scores: list[list[Path]]
    """Each defense's predictions in the heats so far."""


def shortlists(plan: Plan, defenses: dict[str, Path], cells: list[Cell]) -> dict[Path, Shortlist]:
    found: dict[Path, Shortlist] = {}
    raced, scores = [cell for cell in cells if cell.raced], [list[Path]() for _ in defenses]
    for number, heat in enumerate(heats(plan.outline.sizes["test"], len(raced)), 1):
        split, named = f"heat-{number}", plan.study.attack_named
        plan.sizes[split] = heat.stop - heat.start
        entered = [attacks.cell(plan, split, cell.source, named(cell.attack, "attacks")) for cell in raced]
        for own, (name, model) in zip(scores, defenses.items(), strict=True):
            output, last = f"predictions/{split}/{name}.zarr", next(reversed(found), None)
            own.append(attacks.predictions(plan, output, model, split, entered, shortlist=last))
        found[Path(f"race/{split}")] = Shortlist(heat, [list(own) for own in scores])
    return found


def narrowed(scoring: Scoring, kept: Iterable[Sequence[str]]) -> Scoring:
    """With just those of its raced cells whose source and attack are `kept`."""
    running = set(map(tuple, kept))
    return replace(
        scoring, cells=[c for c in scoring.cells if not c.raced or (c.source, c.attack) in running]
    )
