"""Sources and defenses: fetched, trained, or assembled from others."""

from pathlib import Path
from typing import NamedTuple

from pubdef_core.models.card import Policy
from pubdef_core.plan import training
from pubdef_core.plan.definitions import Assembly, Cost, Download
from pubdef_core.plan.plan import Plan
from pubdef_core.study.base import Section
from pubdef_core.study.data import Split
from pubdef_core.study.defenses import Pool, Pretrained, Trained
from pubdef_core.study.identity import identity, user_files
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.models import ModelSpec
from pubdef_core.study.sources import EnsembleSource, LeakedSource, PublicSource, TrainedSource


class Check(NamedTuple):
    published: float | None
    trained: bool
    cost: Cost


def check(plan: Plan, model: Path) -> Check:
    """Of a fetched model, or of a source that is trained here."""
    cost = Cost(min(plan.outline.sizes["test"], 2000) / 3, 0, 1)
    if isinstance(download := plan.models[model], Download):
        return Check(download.spec.accuracy, False, cost)
    return Check(dict(plan.study.sources[model.name])["accuracy"], True, cost)


def _checked(plan: Plan, model: Path) -> Path:
    plan.checks[model].append("checks" / model)
    return model


def fetched(plan: Plan, output: str, spec: ModelSpec) -> Path:
    absent = ((key, file) for key, file in user_files(spec) if not file.exists())
    plan.missing += [f"'{key}' names {file}, and there is no such file." for key, file in absent]
    return _checked(plan, plan.define(output, Download(spec, identity(spec))))


def assembled(
    plan: Plan, output: str, parts: list[Path], policy: Policy | None, members: list[int] | None = None
) -> Path:
    return plan.define(output, Assembly(parts, policy, members), parts)


def source(plan: Plan, name: str, key: str = "sources") -> Path:
    plan.study.require("sources", name, key)
    if Path(output := f"models/{name}") in plan.models:
        return Path(output)
    entry, key = plan.study.sources[name], f"sources.{name}"
    with plan.resolving(key):
        if isinstance(entry, PublicSource):
            return fetched(plan, output, entry.model())
        if isinstance(entry, TrainedSource):
            split: Split = "public" if plan.study.data.public_size else "train"
            model = training.trained(plan, output, f"source {name}", entry.train, f"{key}.train", split)
            return _checked(plan, model)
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
                for n in range(pool.length)
            ]
        members = pool_members(plan, str(pool.of), f"{key}.of")
    if (pool.size or 0) > len(members):
        raise KeyProblem(f"{key}.size", f"'{pool.of}' has only {len(members)} to take.")
    return members[: pool.size]


def defense(plan: Plan, name: str, key: str = "defenses") -> Path:
    plan.study.require("defenses", name, key)
    if Path(output := f"defenses/{name}") in plan.models:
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
