"""The default run: every defense on the whole grid, and the defenders of the simple game."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.readers.function import with_saved_copy
from pubdef.inputs.data.settings import DatasetInfo
from pubdef.plan import attacks, models, training, twins
from pubdef.plan.data import define_data
from pubdef.plan.job import Job
from pubdef.plan.ladder import is_searched, make_ladder
from pubdef.plan.plan import Plan
from pubdef.plan.queries import chosen_queries, define_queries
from pubdef.plan.search import Search
from pubdef.study.climbing import Progress
from pubdef.study.defenses import Adversarial
from pubdef.study.facts import Facts, facts_of
from pubdef.study.loading import load_study
from pubdef.study.requests import Cell
from pubdef.study.schema import Study
from pubdef.study.sources import PublicSource, TrainedSource
from pubdef_core.errors import PubDefError, suggest
from pubdef_core.validation import KeyProblem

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


def _attacker_images(plan: Plan) -> int:
    recipes = [source.train for source in plan.study.sources.values() if isinstance(source, TrainedSource)]
    images = plan.sizes[plan.attacker_split]
    if any(isinstance(recipe, Adversarial) and recipe.with_validation for recipe in recipes):
        images += plan.sizes["validation"]
    return images


def _facts(plan: Plan, gate: Mapping[str, Any]) -> Facts:
    facts = facts_of(plan.study)
    notes = list(facts.notes)
    if plan.dataset.copies:
        copies = "copies or near-copies of training, validation or other test images"
        notes.append(f"{plan.dataset.copies:,} test image(s) are {copies}, and are left out.")
    known = {
        "notes": notes,
        "attacker_images": _attacker_images(plan),
        "untested": plan.dataset.untested or [],
    }
    return facts.model_copy(update={**gate, **known})


def _published_sources(study: Study, facts: Facts) -> set[str]:
    """Those whose attacks count even against a model with the same weights.

    An attacker can fit the same head to a public backbone as we do. In an audit, every source but a leaked
    one stands for a model that anyone can have.
    """
    if any(map(facts.is_audited, facts.own)):
        return set(filter(study.is_public, study.sources))
    ready = {name: source for name, source in study.sources.items() if isinstance(source, PublicSource)}
    return {name for name, source in ready.items() if source.adapt and not source.is_private}


def _grid(plan: Plan, facts: Facts, epsilon: float | None = None) -> list[Cell]:
    published = _published_sources(plan.study, facts)
    cells = attacks.grid(plan, epsilon)
    return [c.model_copy(update={"published": True}) if c.source in published else c for c in cells]


class _Ending:
    """The final scores of every defense, and the reports. In a search, its outcome says which cells count."""

    def __init__(self, plan: Plan, facts: Facts) -> None:
        study = plan.study
        self.plan = plan
        self.facts = facts
        self.grid = _grid(plan, facts)
        self.defenses = {name: models.defense(plan, name) for name in study.defenses}
        self.imported = attacks.imported(plan)
        self.twins = {name: twins.cells(plan, name, facts) for name in study.twins or ()}
        self.other_budgets = {}
        for epsilon in sorted({*(study.sweep or ())} - {study.epsilon}):
            plan.size.add("sweep", len(study.sources) * len(study.attacks))
            self.other_budgets[epsilon] = _grid(plan, facts, epsilon)
        define_queries(plan)
        self.defenders = game_defenders(plan)

    def _own_cells(self, name: str) -> list[Cell]:
        """Those that every defense meets, however far it has climbed."""
        cells = [*self.imported, *self.twins.get(name, [])]
        if self.plan.study.white_box and not self.plan.answers_only(self.defenses[name]):
            cells.append(attacks.white_box(self.plan, name, self.defenses[name]))
        return cells

    def _within_budget(self, cells: list[Cell]) -> list[Cell]:
        """In an audit, a sweep's attacks at smaller budgets count too. A model may notice only large ones."""
        found = []
        for epsilon, kept in self._swept(cells).items():
            if self.facts.is_audit and epsilon < self.plan.study.epsilon:
                named = {"in_paper": False, "attacks_source": False}
                found += [
                    c.model_copy(update=named | {"attack": f"{c.attack}-at-{epsilon:.3g}"}) for c in kept
                ]
        return found

    def define_whole_grid(self) -> None:
        for name, model in self.defenses.items():
            cells = [*self.grid, *self._within_budget(self.grid), *self._own_cells(name)]
            attacks.predictions(self.plan, str(final_scores(name)), model, "test", cells)
        self._define_reports(self.grid, self._sweep(self.grid))

    def define_after(self, search: Search, progress: Progress) -> None:
        unsearched = [cell for cell in self.grid if not is_searched(cell)]
        on_all_images = {name: search.cells_on_all_images(progress, name) for name in self.defenses}
        finalists = [cell for own in on_all_images.values() for cell in own]
        swept = finalists if search.ladder.continues_heats else self.grid
        for name, own in on_all_images.items():
            stores = {cell.store for cell in own}
            others = [*unsearched, *self._within_budget(swept), *self._own_cells(name)]
            further = [cell for cell in others if cell.store not in stores]
            search.score(final_scores(name), name, [*own, *further], progress)

        attempts = (outcome.attempt for outcomes in progress.outcomes.values() for outcome in outcomes)
        met = [*map(search.attempts.cell, attempts), *unsearched]
        sweep = self._sweep(swept)
        self._define_reports(met, sweep)
        for output in (SUMMARY, PAGE, *(scores for _, _, scores in sweep)):
            search.wait(output, progress)

    def _swept(self, cells: list[Cell]) -> dict[float, list[Cell]]:
        """Those of the grid's cells that are among `cells`, at each further budget."""
        wanted = {(cell.source, cell.attack) for cell in cells}
        return {
            epsilon: [cell for cell in grid if (cell.source, cell.attack) in wanted]
            for epsilon, grid in self.other_budgets.items()
        }

    def _sweep(self, cells: list[Cell]) -> list[tuple[str, float, Path]]:
        found = []
        for epsilon, kept in self._swept(cells).items():
            for name, model in self.defenses.items():
                output = f"predictions/sweep/{epsilon:g}/{name}.zarr"
                found.append((name, epsilon, attacks.predictions(self.plan, output, model, "test", kept)))
        return found

    def _define_reports(self, cells: list[Cell], sweep: list[tuple[str, float, Path]]) -> None:
        plan = self.plan
        queries = [*chosen_queries(plan, square=True), *chosen_queries(plan, square=False)]
        scored = {name: final_scores(name) for name in self.defenses}
        shown = {
            "predictions": scored,
            "sweep": sweep,
            "accuracies": attacks.checks_behind(plan, self.defenses.values(), cells),
            "queries": queries if plan.study.queries.in_grid else [],
            "models": self.defenses,
            "images": plan.images("test"),
        }
        players = {"game": scored} | ({"simple_game": self.defenders} if plan.study.game else {})
        games = {name: Path(f"tables/{name}.json") for name in players}
        for name, scores in players.items():
            settings = {"transfer_only": name == "game"}
            plan.jobs[games[name]] = Job("write_game", {"predictions": scores}, settings)
        plan.jobs[SUMMARY] = Job("tabulate", shown, {"facts": self.facts})
        plan.jobs[PAGE] = Job(
            "write_page", shown | {"games": games, "tables": SUMMARY}, {"facts": self.facts}
        )


def final_scores(defense: str) -> Path:
    return Path(f"predictions/test/{defense}.zarr")


def make_plan(study: Study, dataset: DatasetInfo, **gate: Any) -> Plan:
    """`gate` may hold `fail_below` and `judged`."""
    plan = Plan(study, dataset)
    define_data(plan)
    attacks.grid(plan)  # It finds the mistakes in the sources, which the facts take on trust.
    facts = _facts(plan, gate)
    ending = _Ending(plan, facts)
    ladder = make_ladder(study, facts, plan.dataset, ending.grid, ending.twins)
    if ladder:
        cells = [*ending.grid, *(cell for own in ending.twins.values() for cell in own)]
        plan.search = Search(plan, ladder, facts, cells, ending.defenses, ending.define_after)
    else:
        ending.define_whole_grid()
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
    study = study.model_copy(update={"data": with_saved_copy(study.data)})
    with naming(file):
        return make_plan(study, dataset_info(study.data), **gate)
