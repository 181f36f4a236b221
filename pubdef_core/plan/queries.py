"""Jobs that attack a defense through its answers: one for each defense, attack and level of noise."""

from pathlib import Path

from pubdef_core.plan import models
from pubdef_core.plan.builder import Plan
from pubdef_core.plan.jobs import Cost


def _query(plan: Plan, defense: str, method: str, budget: int, noise: float = 0.0) -> Path:
    study, model = plan.study, models.defense(plan, defense, "queries.defenses")
    arguments = {
        "defense": defense,
        "model": model,
        "images": plan.images("test"),
        "method": method,
        "budget": budget,
        "noise": noise,
        "epsilon": study.epsilon,
        "limit": study.queries.images,
        "seed": study.seed,
    }
    output = f"queries/{defense}/{method}-{budget}" + (f"-noise-{noise:g}" if noise else "")
    cost = Cost(min(plan.outline.sizes["test"], study.queries.images) * budget / 3, 0, 1)
    return plan.add("query", output, arguments, cost, uses=[model])


def _defenses(plan: Plan) -> list[str]:
    return list(dict.fromkeys(plan.study.queries.defenses or plan.study.defenses))


def square_queries(plan: Plan, *, noisy: bool) -> list[Path]:
    queries = plan.study.queries
    return [
        _query(plan, defense, "square", budget, noise)
        for defense in _defenses(plan)
        for noise in sorted({0.0, *(queries.noise if noisy else ())})
        for budget in sorted(set(queries.square))
    ]


def hard_label_queries(plan: Plan) -> list[Path]:
    queries = plan.study.queries
    return [
        _query(plan, defense, method, queries.hard_label_budget)
        for defense in _defenses(plan)
        for method in dict.fromkeys(queries.hard_label)
    ]


def grid_queries(plan: Plan) -> list[Path]:
    """What `queries: {in_grid: true}` adds to the grid. Behind noise, a defense is another defense."""
    if not plan.study.queries.in_grid:
        return []
    return [*square_queries(plan, noisy=False), *hard_label_queries(plan)]
