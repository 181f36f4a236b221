"""What a study will cost, stage by stage, before anything is spent."""

from collections.abc import Sequence
from typing import NamedTuple

from pubdef_core.errors import PubDefError, suggest
from pubdef_core.plan.builder import Plan

STAGES = {
    "data": ("describe_data", "prepare_data"),
    "models": ("fetch_model", "check_model", "assemble"),
    "training": ("train", "retrain", "choose"),
    "attacks": ("attack", "merge_shards", "respond"),
    "scoring": ("score",),
}
REST = "analyses and reports"


class Total(NamedTuple):
    stage: str
    jobs: int
    passes: float
    disk: float


def outputs_of(plan: Plan, target: str) -> list[str]:
    """A target is a name such as `all`, or the path of an output in the results."""
    if target in plan.unavailable:
        raise PubDefError(f"{target}: {plan.unavailable[target]}")
    if target in plan.targets:
        return plan.targets[target]
    if (path := target.rstrip("/")) in plan.jobs:
        return [path]
    raise PubDefError(f"'{target}' is neither a target nor an output. {suggest(target, plan.targets)}")


def estimate(plan: Plan, targets: Sequence[str]) -> list[Total]:
    """The stages that have work, then their sum. A job that several targets need counts once."""
    jobs = plan.needed([output for target in targets for output in outputs_of(plan, target)])
    stage_of = {rule: stage for stage, rules in STAGES.items() for rule in rules}
    costs = {
        stage: [job.cost for job in jobs if stage_of.get(job.rule, REST) == stage]
        for stage in (*STAGES, REST)
    }
    costs["total"] = [job.cost for job in jobs]
    return [
        Total(stage, len(each), sum(cost.passes for cost in each), sum(cost.disk for cost in each))
        for stage, each in costs.items()
        if each
    ]
