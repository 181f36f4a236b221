"""A named target for each table and figure of the PubDef paper."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pubdef.plan import attacks
from pubdef.plan.game import game_cells, game_defenders
from pubdef.plan.papers import ablations, ensembles
from pubdef.plan.papers.result import Result, Unavailable, result
from pubdef.plan.papers.variants import Variants
from pubdef.plan.plan import Plan
from pubdef.plan.queries import chosen_queries
from pubdef.plan.scores import define_scores, final_scores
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
from pubdef.study.requests import Cell

Target = Callable[[Variants], Result]


def _compared(variants: Variants, renderer: str, /, **arguments: Any) -> Result:
    """Return a result whose renderer sets the published figures beside ours."""
    return result(renderer, paper=variants.study.paper, **arguments)


def _from_grid(variants: Variants, renderer: str, names: Iterable[str]) -> Result:
    """Return a result that reads the default run's scores of these defenses."""
    scores = {name: final_scores(name) for name in names}
    return result(renderer, predictions=scores, facts=facts_of(variants.study))


def _under_papers_attacks(variants: Variants, renderer: str, names: Iterable[str]) -> Result:
    """Return a result that runs only the paper's own sources and attacks, since its figures count no others.

    A study on other data takes the default run's scores. So does a search, which leaves out what it can.
    """
    cells = [cell for cell in attacks.grid(variants.plan) if cell.in_paper and cell.is_transfer]
    if not (variants.study.paper and cells) or variants.plan.search:
        return _from_grid(variants, renderer, names)
    scores = _scores_under(variants.plan, "paper", names, cells)
    return result(renderer, predictions=scores, facts=facts_of(variants.study))


def _scores_under(plan: Plan, folder: str, names: Iterable[str], cells: list[Cell]) -> dict[str, Path]:
    """Define each defense's predictions on these cells."""
    scores = {}
    for name in names:
        output = f"predictions/{folder}/{name}.zarr"
        scores[name] = define_scores(plan, output, plan.defense(name), "test", cells)
    return scores


def _table_1(variants: Variants) -> Result:
    """Show the paper's rows for this data set, and the user's own models. On other data, show all."""
    rows = published_rows("table-1", variants.study.paper or "")
    names = []
    for name, entry in variants.study.defenses.items():
        method = dict(entry)["method"]
        if not rows or method in (*rows, "standard", "pretrained", "custom"):
            names.append(name)
    return _under_papers_attacks(variants, "defenses:table_1", names)


def _table_2(variants: Variants) -> Result:
    return _from_grid(variants, "defenses:table_2", [variants.name])


def _table_11(variants: Variants) -> Result:
    defenses = variants.study.defenses
    kinds = (EnsembleTraining, EnsembleAdversarial)
    if not any(isinstance(entry, kinds) for entry in defenses.values()):
        raise Unavailable("it needs a TRS or DVERGE defense, such as `trs: {method: trs}`.")
    shown = (*kinds, Adversarial, PubDef, Pretrained)
    names = [name for name, entry in defenses.items() if isinstance(entry, shown)]
    return _under_papers_attacks(variants, "defenses:table_11", names)


def _heat_map(variants: Variants) -> Result:
    name = variants.name
    if not any(cell.is_transfer for cell in attacks.grid(variants.plan)):
        raise Unavailable("it needs an attack within epsilon from a public source.")
    return result("heat_maps:grid", defense=name, predictions=final_scores(name))


def _white_box(variants: Variants) -> Result:
    scores: dict[str, Path] = {}
    for name in variants.study.defenses:
        model = variants.plan.defense(name)
        if not variants.plan.answers_only(model):
            cell = attacks.white_box(variants.plan, name, model)
            scores |= _scores_under(variants.plan, "white-box", [name], [cell])
    return _compared(variants, "defenses:white_box", predictions=scores)


def _ensemble_attacks(variants: Variants) -> Result:
    try:
        names = [variants.name]
    except Unavailable:  # An audit has no PubDef defense, and its own are as open to these attacks.
        names = list(variants.study.defenses)
    scores = _scores_under(variants.plan, "ensembles", names, ensembles.cells(variants))
    return _compared(variants, "defenses:ensembles", predictions=scores, members=ensembles.members(variants))


def _defenders(variants: Variants) -> dict[str, Path]:
    if not variants.study.game:
        raise Unavailable("it needs the simple game. List the attacker's strategies under `game`.")
    return game_defenders(variants.plan)


def _figure_2(variants: Variants) -> Result:
    return _compared(variants, "game:payoff", defenders=_defenders(variants))


def _uniform_mix(variants: Variants) -> Result:
    defenders = _defenders(variants)
    assert variants.study.game is not None
    against = [Strategy.model_validate(strategy) for strategy in defenders]
    model = variants.model(variants.study.game.defender, {"against": against}, "game.defender")
    scores = define_scores(
        variants.plan, "predictions/uniform-mix.zarr", model, "test", game_cells(variants.plan)
    )
    return _compared(variants, "game:uniform_mix", defenders=defenders, uniform=scores)


def _square(table: str, *, noisy: bool) -> Target:
    def target(variants: Variants) -> Result:
        found = chosen_queries(variants.plan, square=True, noisy=noisy)
        if not found:
            raise Unavailable("it needs `queries.square`, an ℓ∞ study, and a defense that is no function.")
        return _compared(variants, "defenses:square", results=found, table=table)

    return target


def _table_13(variants: Variants) -> Result:
    found = chosen_queries(variants.plan, square=False)
    if not found:
        raise Unavailable("`queries.hard_label` names no attack.")
    return _compared(variants, "defenses:hard_label", results=found)


def _perturbations(variants: Variants) -> dict[str, Any]:
    cells = variants.cells_of(variants.attacks(None, "attacks"))
    if len(cells) < 2:
        raise Unavailable("it needs two transfer attacks or more to compare.")
    return {"images": variants.plan.images("test"), "cells": cells}


def _figure_5(variants: Variants) -> Result:
    return _compared(variants, "subspace:cosines", **_perturbations(variants))


def _figure_15(variants: Variants) -> Result:
    return result(
        "subspace:components",
        **_perturbations(variants),
        count=variants.settings.pca_images,
        seed=variants.study.seed,
    )


def _table_8(variants: Variants) -> Result:
    automatic = {
        name: variants.plan.defense(name)
        for name, entry in variants.study.defenses.items()
        if isinstance(entry, PubDef) and entry.against == "auto"
    }
    return _compared(
        variants, "ablations:selections", variants=ablations.random_selections(variants), automatic=automatic
    )


def _copies(variants: Variants) -> Result:
    return _compared(variants, "ablations:copies", variants=ablations.copies(variants))


def _ablation(rows: Callable[[Variants], list[Variant]], renderer: str, **arguments: str) -> Target:
    """Make the target of an ablation. With a `table`, its published figures go beside ours."""
    if "table" in arguments:
        return lambda variants: _compared(variants, renderer, variants=rows(variants), **arguments)
    return lambda variants: result(renderer, variants=rows(variants), **arguments)


_TABLE = "ablations:accuracies"
_MAP = "heat_maps:by_attacker"
_CURVE = "ablations:source_counts"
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
    """Define each target's jobs, or give the reason why the study cannot make it."""
    variants = Variants(plan)
    found: dict[str, Result | Unavailable] = {}
    for name, target in TARGETS.items():
        try:
            found[name] = target(variants)
        except Unavailable as reason:
            found[name] = reason
    return found
