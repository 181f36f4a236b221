"""The search for the worst case: the rungs of `search: race`, and what `escalate` may draw on.

Which cells run is known only once the earlier ones are scored.
"""

import json
from dataclasses import replace
from pathlib import Path

from pubdef_core.plan import attacks, models
from pubdef_core.plan.job import Job
from pubdef_core.plan.plan import Plan
from pubdef_core.plan.training import READY_MADE_SIZE
from pubdef_core.study.attack_methods import COMPOSITIONS, ESCALATED
from pubdef_core.study.attacks import AttackSpec
from pubdef_core.study.race import rungs
from pubdef_core.study.requests import Cell, Escalation
from pubdef_core.study.sources import EnsembleSource


def define_race(
    plan: Plan, defenses: dict[str, Path], cells: list[Cell]
) -> tuple[Path | None, list[list[Path]]]:
    """Returns the last shortlist, and each defense's predictions on the way there."""
    raced, scores, last = [cell for cell in cells if cell.raced], [list[Path]() for _ in defenses], None
    for number, rung in enumerate(rungs(plan.sizes["test"], len(raced)), 1):
        split, named = f"heat-{number}", plan.study.attack_named
        plan.sizes[split] = rung.stop - rung.start
        plan.jobs[plan.images(split)] = Job("draw_rung", {"images": plan.images("test")}, {"rung": rung})
        entered = [attacks.cell(plan, split, cell.source, named(cell.attack, "attacks")) for cell in raced]
        for own, (name, model) in zip(scores, defenses.items(), strict=True):
            output = f"predictions/{split}/{name}.zarr"
            own.append(attacks.predictions(plan, output, model, split, entered, shortlist=last))
        last, so_far = Path(f"race/{split}"), [list(own) for own in scores]
        plan.jobs[last] = Job("shortlist", {"predictions": so_far}, {"rung": rung, "scores": so_far})
        plan.kept[last] = rung.kept
    return last, scores


def narrowed(scoring: Job, shortlist: Path) -> Job:
    """With just those of its raced cells that the finished `shortlist` names."""
    running = set(map(tuple, json.loads((shortlist / "cells.json").read_bytes())))
    cells = [cell for cell in scoring["cells"] if not cell.raced or (cell.source, cell.attack) in running]
    return replace(
        scoring, inputs={**scoring.inputs, "attacks": cells}, settings={**scoring.settings, "cells": cells}
    )


USUAL_RUNS = 35
"""Escalation costs about as much as this many attacks from one network, and as much again with a twin."""


def _members(plan: Plan, name: str) -> list[str]:
    if not isinstance(source := plan.study.sources[name], EnsembleSource):
        return [name]
    return list(dict.fromkeys(single for member in source.ensemble for single in _members(plan, member)))


def add_escalation(plan: Plan, output: Path) -> None:
    """To the scoring of one defense on the test images."""
    study, scoring = plan.study, plan.jobs[output]
    members = {name: _members(plan, name) for name in study.sources if study.is_public(name)}
    paths = {single: models.source(plan, single) for singles in members.values() for single in singles}
    twins = {cell.source: plan.jobs[cell.store]["model"] for cell in scoring["cells"] if cell.twin}
    named = [
        AttackSpec(name=ESCALATED, method=ESCALATED, steps=study.steps),
        *(study.attack_named(cell.attack, "escalate") for cell in scoring["cells"] if cell.twin),
    ]
    requests = {
        attack.name: attacks.request_for(plan, "test", "", attack)
        for attack in (*named, *study.columns)
        if attack.method in COMPOSITIONS and study.contains(attack)
    }
    escalation = Escalation(
        members=members | {name: [name] for name in twins},
        models=paths | twins,
        requests=requests,
        kept=list(plan.kept.values()),
    )
    optional = USUAL_RUNS * study.steps * plan.sizes["test"] * (1 + len(twins))
    cost = replace(scoring.cost, network_size=READY_MADE_SIZE, optional_passes=optional)
    inputs, settings = (
        {**scoring.inputs, "sources": escalation},
        {**scoring.settings, "escalation": escalation},
    )
    plan.jobs[output] = replace(scoring, inputs=inputs, settings=settings, cost=cost)
