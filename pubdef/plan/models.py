"""Sources and defenses: fetched, trained, or assembled from others."""

import math
from pathlib import Path

from pubdef.inputs.data.settings import Split
from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan import training
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import TASK, Plan
from pubdef.study.defenses import Pool, Pretrained, Standard, Trained
from pubdef.study.identity import user_files
from pubdef.study.sources import EnsembleSource, LeakedSource, PublicSource, TrainedSource
from pubdef_core.models.settings import Policy
from pubdef_core.settings import Section
from pubdef_core.validation import KeyProblem

FINETUNING = {
    "method": "standard",
    "optimizer": "adamw",
    "learning_rate": 1e-4,
    "batch_size": 32,
    "min_crop_area": 0.5,
    "freeze_batch_norm": True,  # The head was fitted on these statistics, and new ones would undo that.
}
FILE_REVISION = 2
"""Of how a model's file is read. Raising the script's revision would download every public model again."""
FINETUNING_IMAGES = 1800
"""About how many `adapt: finetune` sees, in up to ten epochs."""


def _checked(plan: Plan, model: Path, published: float | None) -> Path:
    """Only a ready-made model has a `spec` to blame. The images may have been read for it."""
    spec = plan.spec(model)
    cost = Cost(min(plan.sizes["test"], 2000) / 3, 0, plan.devices(model))
    extras = {"spec": spec, "data": plan.study.data if spec and spec == plan.study.owner else None}
    inputs = {"model": model, "images": plan.images("test")}
    plan.jobs["checks" / model] = Job("check_model", inputs, {"published": published}, cost, extras=extras)
    plan.checks[model].append("checks" / model)
    return model


def _fetched(plan: Plan, output: str, spec: ModelSpec) -> Path:
    settings: dict[str, object] = {"spec": spec}
    if spec.file:
        settings["revision"] = FILE_REVISION
    return plan.define(output, Job("fetch_model", {"task": TASK}, settings, Cost(disk=2e8)))


def _adapted(plan: Plan, output: str, spec: ModelSpec, key: str, split: Split) -> Path:
    home, sizes = training.home_of(output), plan.sizes
    bare = spec.model_copy(update={"adapt": "head", "fit_on": None})
    backbone = _fetched(plan, f"{home}/backbone", bare)
    # With test images only, a source gets a head for each fold of them.
    folds = not sizes["train"] and spec.adapt == "head" and output.startswith("models/")
    split = spec.fit_on or ("test" if folds else split)
    inputs = {"backbone": backbone, "images": plan.images(split, f"{key}.adapt")}
    fitting = Job("fit_head", inputs, {"folds": folds}, Cost(sizes[split] / 3, 2e8, 1))
    if spec.adapt == "head":
        return plan.define(output, fitting)
    epochs = min(10, math.ceil(FINETUNING_IMAGES / sizes[split]))
    recipe = Standard.model_validate(FINETUNING | {"epochs": epochs})
    start = plan.define(f"{home}/head", fitting)
    return training.single(plan, output, output, recipe, key, split, [start])


def ready_made(plan: Plan, output: str, spec: ModelSpec, key: str, split: Split = "train") -> Path:
    """A backbone is adapted on `split`, unless it names another."""
    for name, file in user_files(spec):
        plan.needs_file(name, file)
    if spec.adapt:
        published = spec.accuracy if output.startswith("models/") else None
        return _checked(plan, _adapted(plan, output, spec, key, split), published)
    model = _fetched(plan, output, spec)
    return model if spec.predict else _checked(plan, model, spec.accuracy)  # A function is only scored.


def assembled(
    plan: Plan, output: str, parts: list[Path], policy: Policy | None, members: list[int] | None = None
) -> Path:
    job = Job("assemble", {"models": parts, "task": TASK}, {"policy": policy, "members": members})
    return plan.define(output, job, parts)


def source(plan: Plan, name: str, key: str = "sources") -> Path:
    plan.study.require("sources", name, key)
    if Path(output := f"models/{name}") in plan.jobs:
        return Path(output)
    entry, key = plan.study.sources[name], f"sources.{name}"
    with plan.resolving(key):
        if isinstance(entry, PublicSource):
            return plan.with_gradient(ready_made(plan, output, entry.model(), key, plan.attacker_split), key)
        if isinstance(entry, TrainedSource):
            split = plan.attacker_split
            model = training.trained(plan, output, f"source {name}", entry.train, f"{key}.train", split)
            return _checked(plan, model, entry.accuracy)
        if isinstance(entry, EnsembleSource):
            parts = [source(plan, member, f"{key}.ensemble") for member in entry.ensemble]
            return assembled(plan, output, parts, Policy(rule="mean-logits"))
        assert isinstance(entry, LeakedSource)
        policy = Policy(rule="mean-logits") if len(entry.members or ()) > 1 else None
        whole = plan.with_gradient(defense(plan, entry.defense, f"{key}.defense"), key)
        return assembled(plan, output, [whole], policy, entry.members)


def pool_members(plan: Plan, name: str, key: str) -> list[Path]:
    """A pool's members, each trained by a job of its own. Any other defense is a pool of one."""
    plan.study.require("defenses", name, key)
    pool, key = plan.study.defenses[name], f"defenses.{name}"
    if not isinstance(pool, Pool):
        return [plan.with_gradient(defense(plan, name), key)]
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
    if Path(output := f"defenses/{name}") in plan.jobs:
        return Path(output)
    entry: Section = plan.study.defenses[name]
    if isinstance(entry, Pool):
        policy = Policy(rule=entry.rule, draw=entry.draw, weight_noise=entry.weight_noise)
        return assembled(plan, output, pool_members(plan, name, key), policy)
    if isinstance(entry, Pretrained):
        if entry.ancestor:
            plan.study.require("sources", entry.ancestor, f"defenses.{name}.ancestor")
        return ready_made(plan, output, entry.model, f"defenses.{name}.model")
    assert isinstance(entry, Trained)
    with plan.resolving(f"defenses.{name}"):
        return training.trained(plan, output, name, entry, f"defenses.{name}")
