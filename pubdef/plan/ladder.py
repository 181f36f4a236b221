"""Lays a study's cells out on the rungs of its ladder."""

from collections.abc import Mapping, Sequence

from pubdef.inputs.data.settings import DatasetInfo
from pubdef.study.facts import Facts
from pubdef.study.ladder import (
    FINALISTS,
    FLOOR,
    FURTHER_LENGTHS,
    LEADERS,
    Attempt,
    Heat,
    Ladder,
    Rung,
    heats,
    raced,
)
from pubdef.study.requests import Cell
from pubdef.study.schema import Study
from pubdef.study.sources import EnsembleSource
from pubdef_core.attacks.methods import COMPOSITIONS, ESCALATED

ROBUST_GROUPS = ("linf", "l2", "pubdef")


def is_searched(cell: Cell) -> bool:
    """Whether it can be a worst case. Any other cell simply runs on every image."""
    return cell.public and cell.bounded


def as_attempt(cell: Cell) -> Attempt:
    return Attempt(sources=(cell.source,), attack=cell.attack)


def _by_stage(study: Study, cells: Sequence[Cell]) -> list[list[Cell]]:
    """`search: all` asks for the whole grid, so it has one stage.

    A model that the first stage breaks may stand at the smaller budgets of a sweep, so there two run as one.
    """
    stages: dict[int, list[Cell]] = {}
    for cell in filter(is_searched, cells):
        attack = study.attack_named(cell.attack, "attacks")
        stage = max(study.sources[cell.source].stage or 1, attack.stage or 1, 2 if study.sweep else 1)
        stages.setdefault(stage if study.search == "race" else 1, []).append(cell)
    return [stages[stage] for stage in sorted(stages)]


def _heats(study: Study, dataset: DatasetInfo, cells: int, finalists: int = FINALISTS) -> list[Heat]:
    rounds = heats(dataset.sizes["test"], cells, dataset.fair_sample) if study.search == "race" else []
    if study.escalate and rounds:  # Ensembles and longer runs follow, and they outdo a close fourth.
        rounds[-1] = rounds[-1]._replace(kept=finalists)
    return rounds


def _stage_rungs(
    study: Study,
    dataset: DatasetInfo,
    cells: Sequence[Cell],
    defenses: list[str],
    twins: Mapping[str, list[Cell]],
) -> list[Rung]:
    is_noise = {cell: study.attack_named(cell.attack, "attacks").method == "noise" for cell in cells}
    entered = [as_attempt(cell) for cell in cells if not is_noise[cell]]
    noise = [cell for cell in cells if is_noise[cell]]
    controls = {name: [as_attempt(cell) for cell in (*noise, *twins.get(name, ()))] for name in defenses}

    singles = Rung(kind="cells", defenses=defenses, attempts=dict.fromkeys(defenses, entered))
    rungs = raced(singles, _heats(study, dataset, len(entered)), controls)
    if study.escalate:
        ensembles = Rung(kind="ensembles", defenses=defenses)
        rungs += raced(ensembles, _heats(study, dataset, 2 * FINALISTS, LEADERS), {})
    return rungs


def _climb(
    study: Study,
    dataset: DatasetInfo,
    stages: list[list[Cell]],
    defenses: list[str],
    twins: Mapping[str, list[Cell]],
) -> list[Rung]:
    """A twin is the dearest source to train, so it comes in the last stage."""
    rungs = []
    for stage in stages:
        rungs += _stage_rungs(study, dataset, stage, defenses, twins if stage is stages[-1] else {})
    if study.escalate:
        levels = range(1, len(FURTHER_LENGTHS) + 1)
        rungs += [Rung(kind="longer", defenses=defenses, level=level) for level in levels]
    return rungs


def make_ladder(
    study: Study, facts: Facts, dataset: DatasetInfo, cells: Sequence[Cell], twins: Mapping[str, list[Cell]]
) -> Ladder | None:
    """None where the study is just its grid."""
    stages = _by_stage(study, cells)
    staged = len(stages) > 1
    can_drop = stages and len(stages[0]) > FINALISTS and _heats(study, dataset, len(stages[0]))
    if not (staged or can_drop or (stages and study.escalate)):
        return None

    # In stages, the verdict on a model comes before anything is trained from it.
    later = [name for name in study.defenses if staged and name in facts.origins]
    first = [name for name in study.defenses if name not in later]
    rungs = [
        rung for names in (first, later) if names for rung in _climb(study, dataset, stages, names, twins)
    ]

    singles = {name: entry for name, entry in study.sources.items() if not isinstance(entry, EnsembleSource)}
    robust = [name for name, entry in singles.items() if entry.group in ROBUST_GROUPS]
    twin_cells = [cell for own in twins.values() for cell in own]
    names = dict.fromkeys([ESCALATED, *(cell.attack for cell in (*cells, *twin_cells))])
    attacks = {name: study.attack_named(name, "attacks") for name in names}
    return Ladder(
        rungs=rungs,
        # A model that would still pass the gate is not done with.
        floor=min(FLOOR, facts.fail_below or FLOOR),
        robust=[*robust, *dict.fromkeys(cell.source for cell in twin_cells)],
        normal=[name for name in singles if name not in robust],
        on_logits=[name for name, attack in attacks.items() if attack.can_alternate],
        with_steps=[name for name, attack in attacks.items() if attack.method in COMPOSITIONS],
        continues_heats=staged or bool(study.escalate),
    )
