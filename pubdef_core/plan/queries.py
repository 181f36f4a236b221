"""Attacks on a defense through its answers: one for each defense, attack and level of noise."""

from pathlib import Path
from typing import NamedTuple

from pubdef_core.plan import models
from pubdef_core.plan.definitions import Cost
from pubdef_core.plan.plan import Plan
from pubdef_core.study.messages import KeyProblem


class Query(NamedTuple):
    defense: str
    method: str
    budget: int
    noise: float
    epsilon: float
    limit: int
    seed: int
    checks: list[Path]
    cost: Cost


def queries(plan: Plan) -> dict[Path, Query]:
    study, found = plan.study, {}
    section, images = study.queries, min(plan.outline.sizes["test"], study.queries.images)
    attacks = [
        ("square", n, noise) for noise in sorted({0.0, *section.noise}) for n in sorted(section.square)
    ]
    attacks += [(method, section.hard_label_budget, 0.0) for method in section.hard_label]
    if study.norm != "linf":
        if section.in_grid:
            raise KeyProblem(
                "queries.in_grid", "the query attacks keep to an ℓ∞ budget, and this study's is ℓ2."
            )
        return {}
    for name in section.defenses or study.defenses:
        if plan.is_function(model := models.defense(plan, name, "queries.defenses")):
            continue
        checks = plan.checks[model]
        for method, budget, noise in attacks:
            path = Path(f"queries/{name}/{method}-{budget}" + (f"-noise-{noise:g}" if noise else ""))
            settings = name, method, budget, noise, study.epsilon, section.images, study.seed
            found[path] = Query(*settings, checks, Cost(images * budget / 3, 0, 1))
    return found


def chosen_queries(plan: Plan, *, square: bool, noisy: bool = False) -> list[Path]:
    """Square's results, or the hard-label attacks'. Behind noise, a defense is another defense."""
    return [
        p for p, q in queries(plan).items() if (q.method == "square") == square and (noisy or not q.noise)
    ]
