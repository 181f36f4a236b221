"""Attacks from ensembles of one public source for each group, with their logits averaged (PubDef §7.1)."""

from pathlib import Path

from pubdef.plan import attacks, models
from pubdef.plan.papers.result import Unavailable
from pubdef.plan.papers.variants import Variants
from pubdef.plan.plan import Plan
from pubdef.study.requests import Cell
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.models.settings import Policy

KEY = "ablations.ensemble_attacks"


def members(variants: Variants) -> dict[str, list[str]]:
    """List each ensemble's sources. Ensemble n has the nth of each group, and a short group starts again."""
    groups = variants.groups.values()
    if len(groups) < 2:
        raise Unavailable("it needs public sources of two groups or more. Give each source its `group`.")
    count = min(variants.settings.ensembles, max(map(len, groups)))
    return {f"ensemble-{n + 1}": [names[n % len(names)] for names in groups] for n in range(count)}


def _store(plan: Plan, name: str, model: Path, attack: AttackSpec) -> Path:
    parts = [_store(plan, name, model, plan.study.attack_named(part, KEY)) for part in attack.of]
    request = attacks.request_for(plan, "test", name, attack)
    output = f"attacks/ensembles/{name}/{attack.name}.zarr"
    return attacks.define_store(plan, output, request, model, "test", parts)


def cells(variants: Variants) -> list[Cell]:
    """Define each attack from every single source, and from each ensemble whose members all run it."""
    plan = variants.plan
    chosen = variants.attacks(variants.settings.ensemble_attacks, KEY)
    ensembles = members(variants)
    singles = variants.cells_of(chosen)
    single = {(cell.source, cell.attack): cell for cell in singles}
    found = []
    for name, sources in ensembles.items():
        parts = [plan.source(source) for source in sources]
        model = models.assembled(plan, f"ensembles/{name}", parts, Policy(rule="mean-logits"))
        for attack in chosen:
            if all((source, attack.name) in single for source in sources):
                own = {"source": name, "group": "ensemble", "store": _store(plan, name, model, attack)}
                found.append(single[sources[0], attack.name].model_copy(update=own))
    if not found:
        raise Unavailable("it needs an attack that every member of an ensemble runs.")
    return [*singles, *found]
