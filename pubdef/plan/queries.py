"""Attacks on a defense through its answers: one for each defense, attack and level of noise."""

from pathlib import Path

from pubdef.plan import models
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import Plan
from pubdef_core.validation import KeyProblem


def define_queries(plan: Plan) -> None:
    study = plan.study
    section, images = study.queries, min(plan.dataset.sizes["test"], study.queries.images)
    attacks = [
        ("square", n, noise) for noise in sorted({0.0, *section.noise}) for n in sorted(section.square)
    ]
    attacks += [(method, section.hard_label_budget, 0.0) for method in section.hard_label]
    if study.norm != "linf":
        if section.in_grid:
            raise KeyProblem(
                "queries.in_grid", "the query attacks keep to an ℓ∞ budget, and this study's is ℓ2."
            )
        return
    for name in section.defenses or study.defenses:
        if plan.is_function(model := models.defense(plan, name, "queries.defenses")):
            continue
        parts = plan.jobs[model].reads if plan.jobs[model].script == "assemble" else [model]
        may_have_more_classes = any(spec and not spec.narrow for spec in map(plan.spec, parts))
        for method, budget, noise in attacks:
            path = Path(f"queries/{name}/{method}-{budget}" + (f"-noise-{noise:g}" if noise else ""))
            settings = {"defense": name, "method": method, "budget": budget, "noise": noise}
            settings |= {"epsilon": study.epsilon, "limit": section.images, "seed": study.seed}
            if may_have_more_classes:
                settings["outputs"] = "all"
            inputs = {"model": model, "images": plan.images("test")}
            cost = Cost(images * budget / 3, 0, plan.devices(model))
            plan.jobs[path] = Job("query", inputs, settings, cost, plan.checks[model])


def chosen_queries(plan: Plan, *, square: bool, noisy: bool = False) -> list[Path]:
    """Square's results, or the hard-label attacks'. Behind noise, a defense is another defense."""
    queries = plan.made_by("query").items()
    return [p for p, q in queries if (q["method"] == "square") == square and (noisy or not q["noise"])]
