"""Attacks on a defense through its answers: one for each defense, attack and level of noise."""

from pathlib import Path
from typing import Any, NamedTuple

from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import Plan
from pubdef.study.ablations import Queries
from pubdef_core.validation import KeyProblem


class QueryAttack(NamedTuple):
    method: str
    budget: int
    """Queries for each image."""
    noise: float
    """The deviation of the noise that the defense adds to each query."""

    @property
    def name(self) -> str:
        if self.noise:
            return f"{self.method}-{self.budget}-noise-{self.noise:g}"
        return f"{self.method}-{self.budget}"


def _attacks(section: Queries) -> list[QueryAttack]:
    found = []
    for noise in sorted({0.0, *section.noise}):
        found += [QueryAttack("square", budget, noise) for budget in sorted(section.square)]
    found += [QueryAttack(method, section.hard_label_budget, 0.0) for method in section.hard_label]
    return found


def _may_have_more_classes(plan: Plan, model: Path) -> bool:
    """Whether it holds a ready-made model that may answer with a class outside the data's."""
    parts = [model]
    if plan.jobs[model].script == "assemble":
        parts = plan.jobs[model].reads
    return any(spec and not spec.narrow for spec in map(plan.spec, parts))


def _define_query(plan: Plan, defense: str, model: Path, attack: QueryAttack) -> None:
    study = plan.study
    settings: dict[str, Any] = {
        "defense": defense,
        "method": attack.method,
        "budget": attack.budget,
        "noise": attack.noise,
        "epsilon": study.epsilon,
        "limit": study.queries.images,
        "seed": study.seed,
    }
    if _may_have_more_classes(plan, model):
        settings["outputs"] = "all"
    images = min(plan.sizes["test"], study.queries.images)
    plan.jobs[Path("queries", defense, attack.name)] = Job(
        "query",
        inputs={"model": model, "images": plan.images("test")},
        settings=settings,
        cost=Cost(passes=images * attack.budget / 3, devices=plan.devices(model)),
        checks=plan.checks[model],
    )


def define_queries(plan: Plan) -> None:
    """Define the query attacks of an ℓ∞ study, on each of its defenses that is no `predict` function."""
    section = plan.study.queries
    if plan.study.norm != "linf":
        if section.in_grid:
            problem = "the query attacks keep to an ℓ∞ budget, and this study's is ℓ2."
            raise KeyProblem("queries.in_grid", problem)
        return
    for name in section.defenses or plan.study.defenses:
        model = plan.defense(name, "queries.defenses")
        if not plan.is_function(model):
            for attack in _attacks(section):
                _define_query(plan, name, model, attack)


def chosen_queries(plan: Plan, *, square: bool, noisy: bool = False) -> list[Path]:
    """List Square's results, or else the hard-label attacks'. Those behind noise come only if `noisy`."""
    found = []
    for path, job in plan.made_by("query").items():
        is_square = job["method"] == "square"
        if is_square == square and (noisy or not job["noise"]):
            found.append(path)
    return found
