"""The jobs of the PubDef paper's simple game (§4.1)."""

from pathlib import Path

from pubdef.plan import attacks
from pubdef.plan.plan import Plan
from pubdef.plan.scores import define_scores
from pubdef.plan.tuning import trained
from pubdef.study.requests import Cell


def game_cells(plan: Plan) -> list[Cell]:
    """Define a cell for each of the attacker's strategies."""
    study = plan.study
    if not study.game:
        return []
    cells = []
    for strategy in study.game.strategies:
        study.require("sources", strategy.source, "game")
        attack = study.attack_named(strategy.attack or "pgd", "game")
        cells.append(attacks.cell(plan, "test", strategy.source, attack))
    return cells


def game_defenders(plan: Plan) -> dict[str, Path]:
    """Define a defender against each strategy alone. Return their predictions, by `source/attack`."""
    game = plan.study.game
    if not game:
        return {}
    cells = game_cells(plan)
    scores = {}
    for cell in cells:
        name = f"{cell.source}/{cell.attack}"
        recipe = game.defender.updated({"against": [name]})
        model = trained(plan, f"game/{name}", f"game {name}", recipe, "game.defender")
        scores[name] = define_scores(plan, f"predictions/game/{name}.zarr", model, "test", cells)
    return scores
