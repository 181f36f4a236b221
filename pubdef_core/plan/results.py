"""The default run: every defense on the whole grid, the games, the tables and the page."""

from pathlib import Path

from pubdef_core.plan import attacks, models, training
from pubdef_core.plan.builder import Plan
from pubdef_core.plan.queries import grid_queries
from pubdef_core.study.facts import facts_of
from pubdef_core.study.requests import Cell

TABLES = ("grid", "summary", "seen", "table-1", "table-11", "sources", "pools", "distortion", "before-after")
FORMATS = (".csv", ".md", ".tex")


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


def _game(plan: Plan, name: str, predictions: dict[str, Path], *, transfer_only: bool) -> Path:
    stem = f"tables/{name}"
    plan.add("solve_game", stem, {"predictions": predictions, "transfer_only": transfer_only})
    plan.makers |= {f"{stem}{suffix}": stem for suffix in (".json", *FORMATS)}
    return Path(f"{stem}.json")


def add_results(plan: Plan) -> None:
    study, cells = plan.study, attacks.grid(plan)
    scored = {name: scored_defense(plan, name, cells) for name in study.defenses}
    games = {"game": _game(plan, "game", scored, transfer_only=True)}
    if study.game:
        games["simple_game"] = _game(plan, "simple_game", game_defenders(plan), transfer_only=False)

    sources = {cell.source: models.source(plan, cell.source) for cell in cells}
    results = {
        "facts": facts_of(study),
        "predictions": scored,
        "checks": {name: plan.gates[model] for name, model in sources.items() if model in plan.gates},
        "queries": grid_queries(plan),
    }
    plan.add("tabulate", "tables", results)
    tables = [f"tables/{name}{suffix}" for name in TABLES for suffix in FORMATS]
    plan.makers |= dict.fromkeys(tables, "tables")

    defenses = {name: models.defense(plan, name) for name in study.defenses}
    shown = {"models": defenses, "games": games, "images": plan.images("test")}
    page = plan.add("write_page", "report.html", results | shown)
    plan.targets["all"] = [page.as_posix(), *plan.makers]
