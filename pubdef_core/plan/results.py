"""The default run: every defense on the whole grid, the games, the tables and the page."""

from pathlib import Path

from pubdef_core.plan import attacks, models, training
from pubdef_core.plan.builder import Plan
from pubdef_core.study.requests import Cell


def scored_defense(plan: Plan, name: str, cells: list[Cell]) -> Path:
    model = models.defense(plan, name)
    own = [attacks.white_box(plan, name, model)] if plan.study.white_box else []
    return attacks.predictions(plan, f"predictions/test/{name}.zarr", model, "test", [*cells, *own])


def game_cells(plan: Plan) -> list[Cell]:
    game = plan.study.game
    assert game is not None
    for strategy in game.strategies:
        plan.study.require("sources", strategy.source, "game")
    return [
        attacks.cell(plan, "test", s.source, plan.study.attack_named(s.attack or "pgd", "game"))
        for s in game.strategies
    ]


def game_defenders(plan: Plan) -> dict[str, Path]:
    """For each strategy `source/attack`, the predictions of a defender trained against it alone (§4.1)."""
    assert plan.study.game is not None
    cells, scored = game_cells(plan), {}
    for cell in cells:
        strategy = f"{cell.source}/{cell.attack}"
        recipe = plan.study.game.defender.updated({"against": [strategy]})
        model = training.trained(plan, f"game/{strategy}", f"game {strategy}", recipe, "game.defender")
        scored[strategy] = attacks.predictions(
            plan, f"predictions/game/{strategy}.zarr", model, "test", cells
        )
    return scored


def add_results(plan: Plan) -> None:
    cells = attacks.grid(plan)
    scored = {name: scored_defense(plan, name, cells) for name in plan.study.defenses}
    defenders = game_defenders(plan) if plan.study.game else {}
    plan.targets["all"] = [path.as_posix() for path in [*scored.values(), *defenders.values()]]
