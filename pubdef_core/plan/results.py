"""The default run: every defense on the whole grid, and the defenders of the simple game."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pubdef_core.data.outline import outline
from pubdef_core.errors import PubDefError
from pubdef_core.plan import attacks, models, training
from pubdef_core.plan.plan import Plan
from pubdef_core.plan.queries import chosen_queries
from pubdef_core.study.facts import Facts, facts_of
from pubdef_core.study.loading import load_study
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.requests import Cell

TABLES = ("grid", "summary", "seen", "table-1", "table-11", "sources", "pools", "distortion", "before-after")


class Results(NamedTuple):
    """What the tables, the games and the page are made from."""

    facts: Facts
    predictions: dict[str, Path]
    checks: dict[str, Path]
    queries: list[Path]
    models: dict[str, Path]
    game_defenders: dict[str, Path]
    games: dict[str, Path]


class Game(NamedTuple):
    predictions: dict[str, Path]
    transfer_only: bool


def game_cells(plan: Plan) -> list[Cell]:
    strategies = plan.study.game.strategies if plan.study.game else []
    for strategy in strategies:
        plan.study.require("sources", strategy.source, "game")
    named = plan.study.attack_named
    return [attacks.cell(plan, "test", s.source, named(s.attack or "pgd", "game")) for s in strategies]


def game_defenders(plan: Plan) -> dict[str, Path]:
    """For each strategy `source/attack`, the predictions of a defender trained against it alone (§4.1)."""
    cells, scored = game_cells(plan), {}
    for name in (f"{cell.source}/{cell.attack}" for cell in cells):
        assert plan.study.game is not None
        recipe = plan.study.game.defender.updated({"against": [name]})
        model = training.trained(plan, f"game/{name}", f"game {name}", recipe, "game.defender")
        scored[name] = attacks.predictions(plan, f"predictions/game/{name}.zarr", model, "test", cells)
    return scored


def results(plan: Plan) -> Results:
    study, cells, scored = plan.study, attacks.grid(plan), {}
    defenses = {name: models.defense(plan, name) for name in study.defenses}
    for name, model in defenses.items():
        own = [attacks.white_box(plan, name, model)] if study.white_box else []
        scored[name] = attacks.predictions(plan, f"predictions/test/{name}.zarr", model, "test", cells + own)
    sources = {cell.source: models.source(plan, cell.source) for cell in cells}
    checks = {name: "checks" / path for name, path in sources.items() if "checks" / path in plan.checks[path]}
    queries = [*chosen_queries(plan, square=True), *chosen_queries(plan, square=False)]
    games = {name: Path(f"tables/{name}.json") for name in ("game", "simple_game")[: 1 + bool(study.game)]}
    in_grid = queries if study.queries.in_grid else []
    return Results(facts_of(study), scored, checks, in_grid, defenses, game_defenders(plan), games)


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """A problem with a key also names the study's file."""
    try:
        yield
    except KeyProblem as error:
        raise PubDefError(f"{file}: {error}") from None


def plan_file(file: Path) -> Plan:
    """Every reference is followed here, so that a mistake is found before any job starts."""
    study = load_study(file)
    with naming(file):
        results(plan := Plan(study, outline(study.data)))
    return plan
