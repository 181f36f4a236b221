"""Plans a study's default run: the data, the grid or the search, the final scores and the reports."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.readers.function import with_saved_copy
from pubdef.inputs.data.settings import DatasetInfo
from pubdef.plan import attacks, models, twins
from pubdef.plan.data import define_data
from pubdef.plan.game import game_defenders
from pubdef.plan.job import Job
from pubdef.plan.ladder import make_ladder
from pubdef.plan.plan import Plan
from pubdef.plan.queries import chosen_queries, define_queries
from pubdef.plan.rungs import Rungs
from pubdef.plan.scores import checks_behind, define_scores, final_scores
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

PAGE = Path("report.html")
SUMMARY = Path("tables/summary.csv")
"""The output by which the plan knows the job that writes all the tables."""
TABLES = ("summary", "grid", "classes", "epsilon", "table-1")
"""The tables that every study has. The others are written only if they have rows."""


def plan_file(file: Path, **gate: Any) -> Plan:
    """Read a study's file and plan it. Every reference is followed, so mistakes show before any job."""
    study = load_study(file)
    study = study.model_copy(update={"data": with_saved_copy(study.data)})
    with naming(file):
        return make_plan(study, dataset_info(study.data), **gate)


def make_plan(study: Study, dataset: DatasetInfo, **gate: Any) -> Plan:
    """Define the jobs of a study's default run. `gate` may hold `fail_below` and `judged`."""
    plan = Plan(study, dataset, models.define_source, models.define_defense)
    define_data(plan)
    grid = attacks.grid(plan)  # Before the facts, which take the sources' references on trust.
    DefaultRun(plan, _facts(plan, gate), grid).define()
    if gate.get("judged"):
        study.require("defenses", gate["judged"], "judged")
    return plan


def job_for(plan: Plan, output: Path) -> Job:
    """Return the job of an output. An attack that the study does not list is defined on demand."""
    if output not in plan.jobs:
        attacks.define_named(plan, output)
    if output not in plan.jobs:
        near = [str(known) for known in plan.jobs if known.parent == output.parent]
        raise PubDefError(f"The study has no {output}. {suggest(output, near[:50])}")
    return plan.jobs[output]


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """Put the study's file in front of any error about one of its keys."""
    try:
        yield
    except KeyProblem as error:
        raise PubDefError(f"{file}: {error}") from None


def _attacker_images(plan: Plan) -> int:
    recipes = [source.train for source in plan.study.sources.values() if isinstance(source, TrainedSource)]
    images = plan.sizes[plan.attacker_split]
    if any(isinstance(recipe, Adversarial) and recipe.with_validation for recipe in recipes):
        images += plan.sizes["validation"]
    return images


def _facts(plan: Plan, gate: Mapping[str, Any]) -> Facts:
    """Add the gate, and what the data has shown, to the facts of the study."""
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
    """Name the sources whose attacks count even against a model with the same weights.

    An attacker can fit the same head to a public backbone as we do. In an audit, every source but a leaked
    one stands for a model that anyone can have.
    """
    if any(map(facts.is_audited, facts.own)):
        return set(filter(study.is_public, study.sources))
    ready = {name: source for name, source in study.sources.items() if isinstance(source, PublicSource)}
    return {name for name, source in ready.items() if source.adapt and not source.is_private}


class SweepPoint(NamedTuple):
    """One defense's predictions at one further budget."""

    defense: str
    epsilon: float
    scores: Path


class DefaultRun:
    """Defines every defense's final scores, and the reports. A search decides which cells count in them."""

    def __init__(self, plan: Plan, facts: Facts, grid: list[Cell]) -> None:
        study = plan.study
        self.plan = plan
        self.facts = facts
        self.grid = self._mark_published(grid)
        self.defenses = {name: plan.defense(name) for name in study.defenses}
        self.imported = attacks.imported(plan)
        self.twins = {name: twins.cells(plan, name, facts) for name in study.twins or ()}
        self.other_budgets: dict[float, list[Cell]] = {}
        for epsilon in sorted(set(study.sweep or ()) - {study.epsilon}):
            plan.job_count.add("sweep", len(study.sources) * len(study.attacks))
            self.other_budgets[epsilon] = self._mark_published(attacks.grid(plan, epsilon))
        define_queries(plan)
        self.game_defenders = game_defenders(plan)

    def define(self) -> None:
        ladder = make_ladder(self.plan.study, self.facts, self.plan.dataset, self.grid, self.twins)
        if ladder is None:
            self._define_whole_grid()
            return
        twin_cells = [cell for cells in self.twins.values() for cell in cells]
        rungs = Rungs(self.plan, ladder, self.facts, self.grid + twin_cells, self.defenses)

        def define_from(progress: Progress) -> None:
            ended = rungs.define_from(progress)
            self._define_after_search(rungs, ended)

        self.plan.search = Search(ladder, define_from)

    def _define_whole_grid(self) -> None:
        for name, model in self.defenses.items():
            cells = [*self.grid, *self._at_smaller_budgets(self.grid), *self._fixed_cells(name)]
            define_scores(self.plan, final_scores(name), model, "test", cells)
        self._define_reports(self.grid, self._define_sweep(self.grid))

    def _define_after_search(self, rungs: Rungs, progress: Progress) -> None:
        unsearched = [cell for cell in self.grid if not cell.is_transfer]
        finalists = {name: rungs.cells_on_all_images(progress, name) for name in self.defenses}
        swept = self.grid
        if self.facts.staged:  # The rest of the grid may need sources that were never trained.
            swept = [cell for cells in finalists.values() for cell in cells]
        for name, cells in finalists.items():
            stores = {cell.store for cell in cells}
            others = [*unsearched, *self._at_smaller_budgets(swept), *self._fixed_cells(name)]
            further = [cell for cell in others if cell.store not in stores]
            rungs.define_scores(final_scores(name), name, cells + further, progress)

        met = [
            rungs.attempts.cell(each.attempt) for outcomes in progress.outcomes.values() for each in outcomes
        ]
        sweep = self._define_sweep(swept)
        self._define_reports(met + unsearched, sweep)
        for output in (SUMMARY, PAGE):
            rungs.wait(output, progress)
        for point in sweep:
            rungs.wait(point.scores, progress)

    def _mark_published(self, cells: list[Cell]) -> list[Cell]:
        published = _published_sources(self.plan.study, self.facts)
        marked = []
        for cell in cells:
            if cell.source in published:
                cell = cell.model_copy(update={"published": True})
            marked.append(cell)
        return marked

    def _fixed_cells(self, name: str) -> list[Cell]:
        """List the cells that a defense always meets: the imported ones, its twin's, and its white box."""
        cells = [*self.imported, *self.twins.get(name, [])]
        if self.plan.study.white_box and not self.plan.answers_only(self.defenses[name]):
            cells.append(attacks.white_box(self.plan, name, self.defenses[name]))
        return cells

    def _at_other_budgets(self, cells: list[Cell]) -> dict[float, list[Cell]]:
        """For each further budget, list the counterparts of those `cells` that are in the grid."""
        wanted = {(cell.source, cell.attack) for cell in cells}
        return {
            epsilon: [cell for cell in grid if (cell.source, cell.attack) in wanted]
            for epsilon, grid in self.other_budgets.items()
        }

    def _at_smaller_budgets(self, cells: list[Cell]) -> list[Cell]:
        """List the sweep's cells that count in an audit, since a model may notice only large attacks."""
        found = []
        for epsilon, swept in self._at_other_budgets(cells).items():
            if self.facts.is_audit and epsilon < self.plan.study.epsilon:
                for cell in swept:
                    name = f"{cell.attack}-at-{epsilon:.3g}"
                    changes = {"attack": name, "in_paper": False, "attacks_source": False}
                    found.append(cell.model_copy(update=changes))
        return found

    def _define_sweep(self, cells: list[Cell]) -> list[SweepPoint]:
        points = []
        for epsilon, swept in self._at_other_budgets(cells).items():
            for name, model in self.defenses.items():
                output = f"predictions/sweep/{epsilon:g}/{name}.zarr"
                scores = define_scores(self.plan, output, model, "test", swept)
                points.append(SweepPoint(name, epsilon, scores))
        return points

    def _define_game(self, name: str, scores: dict[str, Path], *, transfer_only: bool) -> Path:
        output = Path(f"tables/{name}.json")
        self.plan.jobs[output] = Job("write_game", {"predictions": scores}, {"transfer_only": transfer_only})
        return output

    def _define_reports(self, cells: list[Cell], sweep: list[SweepPoint]) -> None:
        plan = self.plan
        scores = {name: final_scores(name) for name in self.defenses}
        games = {"game": self._define_game("game", scores, transfer_only=True)}
        if plan.study.game:
            games["simple_game"] = self._define_game("simple_game", self.game_defenders, transfer_only=False)
        queries = []
        if plan.study.queries.in_grid:
            queries = chosen_queries(plan, square=True) + chosen_queries(plan, square=False)
        inputs = {
            "predictions": scores,
            "sweep": sweep,
            "accuracies": checks_behind(plan, self.defenses.values(), cells),
            "queries": queries,
            "models": self.defenses,
            "images": plan.images("test"),
        }
        settings = {"facts": self.facts}
        plan.jobs[SUMMARY] = Job("tabulate", inputs, settings)
        plan.jobs[PAGE] = Job("write_page", inputs | {"games": games, "tables": SUMMARY}, settings)
