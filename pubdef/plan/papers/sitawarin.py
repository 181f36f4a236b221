"""A named target for each table and figure of the PubDef paper."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pubdef.plan import attacks, models, results
from pubdef.plan.papers import ablations, ensembles
from pubdef.plan.papers.result import Result, Unavailable
from pubdef.plan.papers.variants import Variants
from pubdef.plan.plan import Plan
from pubdef.plan.queries import chosen_queries
from pubdef.study.ablations import Variant
from pubdef.study.catalogue import published_rows
from pubdef.study.defenses import (
    Adversarial,
    EnsembleAdversarial,
    EnsembleTraining,
    Pretrained,
    PubDef,
    Strategy,
)
from pubdef.study.facts import facts_of

Target = Callable[[Variants], Result]


def _result(renderer: str, **arguments: Any) -> Result:
    return Result(renderer, arguments)


def _compared(v: Variants, renderer: str, **arguments: Any) -> Result:
    """For a renderer that sets the published figures beside ours."""
    return _result(renderer, paper=v.study.paper, **arguments)


def _from_grid(v: Variants, renderer: str, names: Iterable[str]) -> Result:
    return _result(renderer, predictions={n: results.final_scores(n) for n in names}, facts=facts_of(v.study))


def _under_papers_attacks(v: Variants, renderer: str, names: Iterable[str]) -> Result:
    """On a paper's data, only its own sources and attacks are run, since its figures count no others.

    A search already leaves out what it can, and has its own scores.
    """
    grid = attacks.grid(v.plan)
    cells = [cell for cell in grid if cell.in_paper and cell.public and cell.bounded]
    if not (v.study.paper and cells) or v.plan.search:
        return _from_grid(v, renderer, names)
    scored = {}
    for name in names:
        model = models.defense(v.plan, name)
        scored[name] = attacks.predictions(v.plan, f"predictions/paper/{name}.zarr", model, "test", cells)
    return _result(renderer, predictions=scored, facts=facts_of(v.study))


def _table_1(v: Variants) -> Result:
    """The paper's rows for this data set, and ready-made models. A study of no paper's data shows all."""
    rows, names = published_rows("table-1", v.study.paper or ""), []
    for name, entry in v.study.defenses.items():
        method = dict(entry)["method"]
        if not rows or method in (*rows, "standard", "pretrained", "custom"):
            names.append(name)
    return _under_papers_attacks(v, "defenses:table_1", names)


def _table_2(v: Variants) -> Result:
    return _from_grid(v, "defenses:table_2", [v.name])


def _table_11(v: Variants) -> Result:
    defenses, kinds = v.study.defenses, (EnsembleTraining, EnsembleAdversarial)
    if not any(isinstance(entry, kinds) for entry in defenses.values()):
        raise Unavailable("it needs a TRS or DVERGE defense, such as `trs: {method: trs}`.")
    shown = (*kinds, Adversarial, PubDef, Pretrained)
    names = [name for name, entry in defenses.items() if isinstance(entry, shown)]
    return _under_papers_attacks(v, "defenses:table_11", names)


def _heat_map(v: Variants) -> Result:
    if v.name and not any(cell.public and cell.bounded for cell in attacks.grid(v.plan)):
        raise Unavailable("it needs an attack within epsilon from a public source.")
    return _result("heat_maps:grid", defense=v.name, predictions=results.final_scores(v.name))


def _white_box(v: Variants) -> Result:
    scored = {}
    for name in v.study.defenses:
        if v.plan.answers_only(model := models.defense(v.plan, name)):
            continue
        cell = attacks.white_box(v.plan, name, model)
        scored[name] = attacks.predictions(
            v.plan, f"predictions/white-box/{name}.zarr", model, "test", [cell]
        )
    return _compared(v, "defenses:white_box", predictions=scored)


def _ensemble_attacks(v: Variants) -> Result:
    try:
        names = [v.name]
    except Unavailable:  # An audit has no PubDef defense, and its own are as open to these attacks.
        names = list(v.study.defenses)
    cells, plan = ensembles.cells(v), v.plan
    scored = {
        name: attacks.predictions(
            plan, f"predictions/ensembles/{name}.zarr", models.defense(plan, name), "test", cells
        )
        for name in names
    }
    return _compared(v, "defenses:ensembles", predictions=scored, members=ensembles.members(v))


def _defenders(v: Variants) -> dict[str, Path]:
    if not v.study.game:
        raise Unavailable("it needs the simple game. List the attacker's strategies under `game`.")
    return results.game_defenders(v.plan)


def _figure_2(v: Variants) -> Result:
    return _compared(v, "game:payoff", defenders=_defenders(v))


def _uniform_mix(v: Variants) -> Result:
    defenders = _defenders(v)
    assert v.study.game is not None
    against = [Strategy.model_validate(strategy) for strategy in defenders]
    model = v.model(v.study.game.defender, {"against": against}, "game.defender")
    scores = attacks.predictions(
        v.plan, "predictions/uniform-mix.zarr", model, "test", results.game_cells(v.plan)
    )
    return _compared(v, "game:uniform_mix", defenders=defenders, uniform=scores)


def _square(table: str, *, noisy: bool) -> Target:
    def target(v: Variants) -> Result:
        if not (found := chosen_queries(v.plan, square=True, noisy=noisy)):
            raise Unavailable("it needs `queries.square`, an ℓ∞ study, and a defense that is no function.")
        return _compared(v, "defenses:square", results=found, table=table)

    return target


def _table_13(v: Variants) -> Result:
    if not (found := chosen_queries(v.plan, square=False)):
        raise Unavailable("`queries.hard_label` names no attack.")
    return _compared(v, "defenses:hard_label", results=found)


def _perturbations(v: Variants) -> dict[str, Any]:
    if len(cells := v.cells_of(v.attacks(None, "attacks"))) < 2:
        raise Unavailable("it needs two transfer attacks or more to compare.")
    return {"images": v.plan.images("test"), "cells": cells}


def _figure_5(v: Variants) -> Result:
    return _compared(v, "subspace:cosines", **_perturbations(v))


def _figure_15(v: Variants) -> Result:
    return _result("subspace:components", **_perturbations(v), count=v.settings.pca_images, seed=v.study.seed)


def _table_8(v: Variants) -> Result:
    automatic = {
        name: models.defense(v.plan, name)
        for name, entry in v.study.defenses.items()
        if isinstance(entry, PubDef) and entry.against == "auto"
    }
    return _compared(v, "ablations:selections", variants=ablations.random_selections(v), automatic=automatic)


def _copies(v: Variants) -> Result:
    return _compared(v, "ablations:copies", variants=ablations.copies(v))


def _ablation(rows: Callable[[Variants], list[Variant]], renderer: str, **arguments: str) -> Target:
    """With a `table`, its published figures go beside ours."""
    if "table" in arguments:
        return lambda v: _compared(v, renderer, variants=rows(v), **arguments)
    return lambda v: _result(renderer, variants=rows(v), **arguments)


_TABLE, _MAP, _CURVE = "ablations:accuracies", "heat_maps:by_attacker", "ablations:source_counts"
TARGETS: dict[str, Target] = {
    "table_1": _table_1,
    "table_2": _table_2,
    "table_3": _square("table-3", noisy=True),
    "table_8": _table_8,
    "table_9": _ablation(ablations.left_out, _TABLE, table="table-9", subject="with one group left out"),
    "table_10": _ablation(ablations.losses, _TABLE, table="table-10", subject="by the training loss"),
    "table_11": _table_11,
    "table_12": _square("table-12", noisy=False),
    "table_13": _table_13,
    "figure_2": _figure_2,
    "figure_3": _heat_map,
    "figure_4": _ablation(ablations.source_counts, _CURVE, title="Accuracy by the number of sources"),
    "figure_5": _figure_5,
    "figure_6": _ablation(ablations.single_sources, _MAP, title="Accuracy (%) with a single source"),
    "figure_7": _ablation(
        ablations.left_out, _MAP, table="table-9", title="Accuracy (%) with a group left out"
    ),
    "figure_8": _ablation(ablations.replaced, _MAP, title="Mean accuracy (%) with a group replaced"),
    "figure_9": _ablation(ablations.random_groups, "heat_maps:memberships"),
    "figure_10": _ablation(ablations.random_groups, _CURVE, title="Mean accuracy with random sources"),
    "figure_11": _heat_map,
    "figure_12": _heat_map,
    "figure_15": _figure_15,
    "copies": _copies,
    "uniform_mix": _uniform_mix,
    "ensemble_attacks": _ensemble_attacks,
    "white_box": _white_box,
}


def sitawarin_results(plan: Plan) -> dict[str, Result | Unavailable]:
    variants = Variants(plan)

    def attempt(target: Target) -> Result | Unavailable:
        try:
            return target(variants)
        except Unavailable as reason:
            return reason

    return {name: attempt(target) for name, target in TARGETS.items()}
