"""The default run: every defense on the whole grid, and the defenders of the simple game."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pubdef_core.data.outline import outline
from pubdef_core.errors import PubDefError
from pubdef_core.plan import attacks, models, race, training, twins
from pubdef_core.plan.plan import Plan
from pubdef_core.plan.queries import chosen_queries
from pubdef_core.study.facts import Facts, facts_of
from pubdef_core.study.loading import load_study
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.requests import Cell

TABLES = (
    *("grid", "summary", "epsilon", "differences", "before-after", "seen"),
    *("table-1", "table-11", "sources", "pools", "distortion"),
)


class Results(NamedTuple):
    """What the tables, the games and the page are made from."""

    facts: Facts
    predictions: dict[str, Path]
    checks: list[Path]
    queries: list[Path]
    models: dict[str, Path]
    game_defenders: dict[str, Path]
    games: dict[str, Path]
    sweep: list[tuple[str, float, Path]]
    """Each is a defense, a budget and its predictions."""
    shortlists: dict[Path, race.Shortlist]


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


def _sweep(plan: Plan, defenses: dict[str, Path]) -> list[tuple[str, float, Path]]:
    found = []
    for epsilon in sorted({*(plan.study.sweep or ())} - {plan.study.epsilon}):
        plan.size.add("sweep", len(plan.study.sources) * len(plan.study.attacks))
        cells = attacks.grid(plan, epsilon)
        for name, model in defenses.items():
            output = f"predictions/sweep/{epsilon:g}/{name}.zarr"
            found.append((name, epsilon, attacks.predictions(plan, output, model, "test", cells)))
    return found


def results(plan: Plan) -> Results:
    study, cells, scored = plan.study, attacks.grid(plan), {}
    defenses = {name: models.defense(plan, name) for name in study.defenses}
    shared, shortlists = [*cells, *attacks.imported(plan)], race.shortlists(plan, defenses, cells)
    twinned, last = (
        {name: twins.cells(plan, name) for name in study.twins or ()},
        next(reversed(shortlists), None),
    )
    for number, (name, model) in enumerate(defenses.items()):
        own = (
            [attacks.white_box(plan, name, model)] if study.white_box and not plan.answers_only(model) else []
        )
        raced = {"shortlist": last, "heats": shortlists[last].scores[number]} if last else {}
        output, every = f"predictions/test/{name}.zarr", [*shared, *twinned.get(name, []), *own]
        scored[name] = attacks.predictions(plan, output, model, "test", every, **raced)  # type: ignore[arg-type]
    tested = [*defenses.values(), *(models.source(plan, cell.source) for cell in cells)]
    checks = list(dict.fromkeys(check for model in tested for check in plan.checks[model]))
    queries = [*chosen_queries(plan, square=True), *chosen_queries(plan, square=False)]
    games = {name: Path(f"tables/{name}.json") for name in ("game", "simple_game")[: 1 + bool(study.game)]}
    in_grid = queries if study.queries.in_grid else []
    sweep, defenders = _sweep(plan, defenses), game_defenders(plan)
    return Results(facts_of(study), scored, checks, in_grid, defenses, defenders, games, sweep, shortlists)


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
