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
    Ladder,
    Round,
    Rung,
    race_rounds,
    raced,
)
from pubdef.study.requests import Cell
from pubdef.study.schema import Study
from pubdef.study.sources import EnsembleSource, TrainedSource
from pubdef_core.attacks.methods import COMPOSITIONS, ESCALATED
from pubdef_core.provenance import digest

ROBUST_GROUPS = ("linf", "l2", "pubdef")


def as_attempt(cell: Cell) -> Attempt:
    return Attempt(sources=(cell.source,), attack=cell.attack)


def _by_stage(study: Study, cells: Sequence[Cell]) -> list[list[Cell]]:
    """Group the transfer attacks by their stage, in order. Any other cell simply runs on every image."""
    stages: dict[int, list[Cell]] = {}
    for cell in cells:
        if cell.is_transfer:
            stage = study.stage_of(cell.source, study.attack_named(cell.attack, "attacks"))
            stages.setdefault(stage, []).append(cell)
    return [stages[stage] for stage in sorted(stages)]


def _rounds(study: Study, dataset: DatasetInfo, cells: int, finalists: int = FINALISTS) -> list[Round]:
    """List the rounds in which this study races so many cells."""
    if study.search != "race":
        return []
    rounds = race_rounds(dataset.sizes["test"], cells, dataset.fair_sample)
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
    """List one stage's rungs: a race of its cells, and then a race of ensembles if the study escalates."""
    is_noise = {cell: study.attack_named(cell.attack, "attacks").method == "noise" for cell in cells}
    entered = [as_attempt(cell) for cell in cells if not is_noise[cell]]
    noise = [cell for cell in cells if is_noise[cell]]
    controls = {name: [as_attempt(cell) for cell in (*noise, *twins.get(name, ()))] for name in defenses}

    singles = Rung(kind="cells", defenses=defenses, attempts=dict.fromkeys(defenses, entered))
    rungs = raced(singles, _rounds(study, dataset, len(entered)), controls)
    if study.escalate:
        ensembles = Rung(kind="ensembles", defenses=defenses)
        rungs += raced(ensembles, _rounds(study, dataset, 2 * FINALISTS, LEADERS), {})
    return rungs


def _climb(
    study: Study,
    dataset: DatasetInfo,
    stages: list[list[Cell]],
    defenses: list[str],
    twins: Mapping[str, list[Cell]],
) -> list[Rung]:
    """List all the rungs that these defenses climb."""
    rungs = []
    for stage in stages[:-1]:
        rungs += _stage_rungs(study, dataset, stage, defenses, {})
    # A twin is the dearest source to train, so it comes in the last stage.
    rungs += _stage_rungs(study, dataset, stages[-1], defenses, twins)
    if study.escalate:
        levels = range(1, len(FURTHER_LENGTHS) + 1)
        rungs += [Rung(kind="longer", defenses=defenses, level=level) for level in levels]
    return rungs


def _alike(study: Study) -> list[list[str]]:
    """Group the sources that are trained by one recipe. A source's name gives it its seed."""
    groups: dict[str, list[str]] = {}
    for name, source in study.sources.items():
        if isinstance(source, TrainedSource):
            groups.setdefault(digest(source.train.settings()), []).append(name)
    return [names for names in groups.values() if len(names) > 1]


def make_ladder(
    study: Study, facts: Facts, dataset: DatasetInfo, cells: Sequence[Cell], twins: Mapping[str, list[Cell]]
) -> Ladder | None:
    """Lay out the search, or return None if it would run the whole grid anyway."""
    stages = _by_stage(study, cells)
    if not stages:
        return None
    entered = len(stages[0])
    can_drop_cells = entered > FINALISTS and _rounds(study, dataset, entered)
    if not (facts.staged or can_drop_cells):
        return None

    later = []
    if len(stages) > 1:  # The verdict on a model then comes before anything is trained from it.
        later = [name for name in study.defenses if name in facts.origins]
    first = [name for name in study.defenses if name not in later]
    rungs = []
    for defenses in (first, later):
        if defenses:
            rungs += _climb(study, dataset, stages, defenses, twins)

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
        alike=_alike(study),
        on_logits=[name for name, attack in attacks.items() if attack.can_alternate],
        with_steps=[name for name, attack in attacks.items() if attack.method in COMPOSITIONS],
        staged=facts.staged,
    )
