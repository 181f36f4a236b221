"""Defines each kind of source and defense: ready-made, trained here, or assembled from others."""

from pathlib import Path

from pubdef.plan.job import Job
from pubdef.plan.plan import TASK, Plan
from pubdef.plan.ready_made import checked, ready_made
from pubdef.plan.tuning import trained
from pubdef.study.defenses import Pool, Pretrained, Trained
from pubdef.study.sources import EnsembleSource, LeakedSource, PublicSource, TrainedSource
from pubdef_core.models.settings import Policy
from pubdef_core.validation import KeyProblem


def assembled(
    plan: Plan, output: str, parts: list[Path], policy: Policy | None, members: list[int] | None = None
) -> Path:
    """Define a model that is made of `parts`, or of the numbered `members` of its one part."""
    job = Job("assemble", {"models": parts, "task": TASK}, {"policy": policy, "members": members})
    return plan.define(output, job, parts)


def define_source(plan: Plan, name: str, output: str) -> Path:
    """Define the jobs of one of the study's sources. `Plan.source` calls this once for each."""
    entry = plan.study.sources[name]
    key = f"sources.{name}"
    with plan.resolving(key):
        if isinstance(entry, PublicSource):
            model = ready_made(plan, output, entry.model(), key, plan.attacker_split)
            return plan.with_gradient(model, key)
        if isinstance(entry, TrainedSource):
            model = trained(plan, output, f"source {name}", entry.train, f"{key}.train", plan.attacker_split)
            return checked(plan, model, entry.accuracy)
        if isinstance(entry, EnsembleSource):
            parts = [plan.source(member, f"{key}.ensemble") for member in entry.ensemble]
            return assembled(plan, output, parts, Policy(rule="mean-logits"))
        assert isinstance(entry, LeakedSource)
        whole = plan.with_gradient(plan.defense(entry.defense, f"{key}.defense"), key)
        policy = None
        if entry.members and len(entry.members) > 1:
            policy = Policy(rule="mean-logits")
        return assembled(plan, output, [whole], policy, entry.members)


def pool_members(plan: Plan, name: str, key: str) -> list[Path]:
    """Define a pool's members, each with a job of its own. Any other defense counts as a pool of one."""
    plan.study.require("defenses", name, key)
    pool = plan.study.defenses[name]
    key = f"defenses.{name}"
    if not isinstance(pool, Pool):
        return [plan.with_gradient(plan.defense(name), key)]
    with plan.resolving(key):
        if pool.member:
            home = f"parts/defenses/{name}"
            return [
                trained(plan, f"{home}/member-{n}", f"{name} member {n}", pool.member, f"{key}.member")
                for n in range(pool.length)
            ]
        members = pool_members(plan, str(pool.of), f"{key}.of")
    if pool.size and pool.size > len(members):
        raise KeyProblem(f"{key}.size", f"'{pool.of}' has only {len(members)} member(s) to take.")
    return members[: pool.size]


def define_defense(plan: Plan, name: str, output: str) -> Path:
    """Define the jobs of one of the study's defenses. `Plan.defense` calls this once for each."""
    entry = plan.study.defenses[name]
    key = f"defenses.{name}"
    if isinstance(entry, Pool):
        policy = Policy(rule=entry.rule, draw=entry.draw, weight_noise=entry.weight_noise)
        return assembled(plan, output, pool_members(plan, name, key), policy)
    if isinstance(entry, Pretrained):
        if entry.ancestor:
            plan.study.require("sources", entry.ancestor, f"{key}.ancestor")
        return ready_made(plan, output, entry.model, f"{key}.model")
    assert isinstance(entry, Trained)
    with plan.resolving(key):
        return trained(plan, output, name, entry, key)
