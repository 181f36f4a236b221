"""The default run: every defense on the whole grid, and the defenders of the simple game."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pubdef_core.data.info import dataset_info
from pubdef_core.errors import PubDefError, suggest
from pubdef_core.plan import attacks, models, training, twins
from pubdef_core.plan.data import define_data
from pubdef_core.plan.job import Job
from pubdef_core.plan.plan import Plan
from pubdef_core.plan.queries import chosen_queries, define_queries
from pubdef_core.plan.race import add_escalation, define_race
from pubdef_core.study.data import DatasetInfo
from pubdef_core.study.facts import facts_of
from pubdef_core.study.loading import load_study
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.requests import Cell
from pubdef_core.study.schema import Study

PAGE, SUMMARY = Path("report.html"), Path("tables/summary.csv")
"""The job that writes all the tables goes by the summary."""
TABLES = ("summary", "grid", "classes", "epsilon", "table-1")
"""Every study has these. The others are written where they have rows."""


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


def _sweep(plan: Plan, defenses: dict[str, Path], shortlist: Path | None) -> list[tuple[str, float, Path]]:
    found = []
    for epsilon in sorted({*(plan.study.sweep or ())} - {plan.study.epsilon}):
        plan.size.add("sweep", len(plan.study.sources) * len(plan.study.attacks))
        cells = attacks.grid(plan, epsilon)
        for name, model in defenses.items():
            output = f"predictions/sweep/{epsilon:g}/{name}.zarr"
            scores = attacks.predictions(plan, output, model, "test", cells, shortlist=shortlist)
            found.append((name, epsilon, scores))
    return found


def _define_reports(
    plan: Plan, shown: dict[str, Any], defenders: dict[str, Path], gate: Mapping[str, Any]
) -> None:
    """`shown` are the artifacts that the tables and the page are made from."""
    facts, games = facts_of(plan.study).model_copy(update=gate), {}
    if plan.dataset.copies:
        note = f"{plan.dataset.copies:,} test image(s) are copies of training images, and are left out."
        facts = facts.model_copy(update={"notes": [*facts.notes, note]})
    players = {"game": shown["predictions"]} | ({"simple_game": defenders} if plan.study.game else {})
    for name, scores in players.items():
        games[name], settings = Path(f"tables/{name}.json"), {"transfer_only": name == "game"}
        plan.jobs[games[name]] = Job("write_game", {"predictions": scores}, settings)
    plan.jobs[SUMMARY] = Job("tabulate", shown, {"facts": facts})
    plan.jobs[PAGE] = Job("write_page", shown | {"games": games, "tables": SUMMARY}, {"facts": facts})


def make_plan(study: Study, dataset: DatasetInfo, **gate: Any) -> Plan:
    """`gate` may hold `fail_below` and `judged`."""
    plan, scored = Plan(study, dataset), {}
    define_data(plan)
    cells = attacks.grid(plan)
    defenses = {name: models.defense(plan, name) for name in study.defenses}
    shared = [*cells, *attacks.imported(plan)]
    shortlist, rungs = define_race(plan, defenses, cells)
    twinned = {name: twins.cells(plan, name) for name in study.twins or ()}
    for (name, model), own in zip(defenses.items(), rungs, strict=True):
        output, every = f"predictions/test/{name}.zarr", [*shared, *twinned.get(name, [])]
        if study.white_box and not plan.answers_only(model):
            every.append(attacks.white_box(plan, name, model))
        scored[name] = attacks.predictions(plan, output, model, "test", every, shortlist=shortlist, rungs=own)
        if study.escalate:
            add_escalation(plan, scored[name])
    define_queries(plan)
    tested = [*defenses.values(), *(models.source(plan, cell.source) for cell in cells)]
    queries = [*chosen_queries(plan, square=True), *chosen_queries(plan, square=False)]
    shown = {
        "predictions": scored,
        "sweep": _sweep(plan, defenses, shortlist if study.escalate else None),
        "accuracies": list(dict.fromkeys(check for model in tested for check in plan.checks[model])),
        "queries": queries if study.queries.in_grid else [],
        "models": defenses,
        "images": plan.images("test"),
    }
    _define_reports(plan, shown, game_defenders(plan), gate)
    if gate.get("judged"):
        study.require("defenses", gate["judged"], "judged")
    return plan


def job_for(plan: Plan, output: Path) -> Job:
    """An attack is defined on demand."""
    if output not in plan.jobs:
        attacks.define_named(plan, output)
    if output not in plan.jobs:
        near = [str(known) for known in plan.jobs if known.parent == output.parent]
        raise PubDefError(f"The study has no {output}. {suggest(output, near[:50])}")
    return plan.jobs[output]


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """A problem with a key also names the study's file."""
    try:
        yield
    except KeyProblem as error:
        raise PubDefError(f"{file}: {error}") from None


def plan_file(file: Path, **gate: Any) -> Plan:
    """Every reference is followed here, so that a mistake is found before any job starts."""
    study = load_study(file)
    with naming(file):
        return make_plan(study, dataset_info(study.data), **gate)
