"""Jobs that make sources and defenses: fetched, trained, or assembled from others."""

from pathlib import Path

from pubdef_core.models.card import Policy
from pubdef_core.plan import training
from pubdef_core.plan.builder import Plan
from pubdef_core.plan.jobs import Cost
from pubdef_core.study.base import Section
from pubdef_core.study.data import Split
from pubdef_core.study.defenses import Pool, Pretrained, Trained
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.models import ModelSpec
from pubdef_core.study.sources import EnsembleSource, LeakedSource, PublicSource, TrainedSource

POOL_SIZE = 10


def _gate(plan: Plan, model: Path, published: float | None, *, trained: bool) -> Path:
    arguments = {"model": model, "images": plan.images("test"), "published": published, "trained": trained}
    cost = Cost(min(plan.outline.sizes["test"], 2000) / 3, 0, 1)
    plan.gates[model] = plan.add("check_model", f"checks/{model.as_posix()}", arguments, cost)
    return model


def fetched(plan: Plan, output: str, spec: ModelSpec) -> Path:
    for key, file in (("weights", spec.weights or ""), ("factory", (spec.factory or "").rpartition(":")[0])):
        if Path(file).is_absolute() and not Path(file).exists():
            plan.missing.append(f"'{key}' names {file}, and there is no such file.")
    model = plan.add("fetch_model", output, {"spec": spec, "task": plan.task()}, Cost(disk=2e8))
    return _gate(plan, model, spec.accuracy, trained=False)


def assembled(
    plan: Plan, output: str, parts: list[Path], policy: Policy | None, members: list[int] | None = None
) -> Path:
    return plan.add("assemble", output, {"models": parts, "policy": policy, "members": members}, uses=parts)


def source(plan: Plan, name: str, key: str = "sources") -> Path:
    plan.study.require("sources", name, key)
    if (output := f"models/{name}") in plan.jobs:
        return Path(output)
    entry, key = plan.study.sources[name], f"sources.{name}"
    with plan.resolving(key):
        if isinstance(entry, PublicSource):
            return fetched(plan, output, entry.model())
        if isinstance(entry, TrainedSource):
            split: Split = "public" if plan.study.data.public_size else "train"
            model = training.trained(plan, output, f"source {name}", entry.train, f"{key}.train", split)
            return _gate(plan, model, entry.accuracy, trained=True)
        if isinstance(entry, EnsembleSource):
            parts = [source(plan, member, f"{key}.ensemble") for member in entry.ensemble]
            return assembled(plan, output, parts, Policy(rule="mean-logits"))
        assert isinstance(entry, LeakedSource)
        policy = Policy(rule="mean-logits") if len(entry.members or ()) > 1 else None
        whole = defense(plan, entry.defense, f"{key}.defense")
        return assembled(plan, output, [whole], policy, entry.members)


def pool_members(plan: Plan, name: str, key: str) -> list[Path]:
    """A pool's members, each trained by a job of its own. Any other defense is a pool of one."""
    plan.study.require("defenses", name, key)
    pool, key = plan.study.defenses[name], f"defenses.{name}"
    if not isinstance(pool, Pool):
        return [defense(plan, name)]
    with plan.resolving(key):
        if pool.member:
            home, recipe = f"parts/defenses/{name}", pool.member
            return [
                training.trained(plan, f"{home}/member-{n}", f"{name} member {n}", recipe, f"{key}.member")
                for n in range(pool.size or POOL_SIZE)
            ]
        members = pool_members(plan, str(pool.of), f"{key}.of")
    if (pool.size or 0) > len(members):
        raise KeyProblem(f"{key}.size", f"'{pool.of}' has only {len(members)} to take.")
    return members[: pool.size]


def defense(plan: Plan, name: str, key: str = "defenses") -> Path:
    plan.study.require("defenses", name, key)
    if (output := f"defenses/{name}") in plan.jobs:
        return Path(output)
    entry: Section = plan.study.defenses[name]
    if isinstance(entry, Pool):
        policy = Policy(rule=entry.rule, draw=entry.draw, weight_noise=entry.weight_noise)
        return assembled(plan, output, pool_members(plan, name, key), policy)
    if isinstance(entry, Pretrained):
        return fetched(plan, output, entry.model)
    assert isinstance(entry, Trained)
    with plan.resolving(f"defenses.{name}"):
        return training.trained(plan, output, name, entry, f"defenses.{name}")
