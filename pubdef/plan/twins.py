"""A defense's twin: the same recipe with another seed, on the images that an attacker has."""

from dataclasses import replace
from pathlib import Path

from pubdef.plan import attacks, models
from pubdef.plan.job import Job
from pubdef.plan.plan import Plan
from pubdef.plan.training import training_job
from pubdef.study.defenses import Pretrained
from pubdef.study.facts import Facts
from pubdef.study.requests import Cell
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.validation import KeyProblem

ATTACKS = ("pgd", "mpgd", "dim", "mpgd-decoy-runner-up")
LEAST_STEPS = 20


def _store(plan: Plan, path: Path) -> Path:
    """A training attack, made on the attacker's images."""
    store, split = plan.jobs[path], plan.attacker_split
    request = store["request"].model_copy(update={"split": split})
    output, parts = Path("attacks", split, *path.parts[2:]), [_store(plan, part) for part in store["parts"]]
    return attacks.define_store(plan, output.as_posix(), request, store["model"], split, parts)


def _training(plan: Plan, original: Job) -> Job:
    config, split = original["config"], plan.attacker_split
    changes = {
        "name": f"twin of {config.name}",
        "images": plan.images(split),
        "init": [_twin(plan, start) for start in config.init],
        "stored_attacks": [
            s.model_copy(update={"store": _store(plan, s.store)}) for s in config.stored_attacks
        ],
    }
    cost = replace(original.cost, passes=original.cost.passes * plan.sizes[split] / plan.sizes["train"])
    return training_job(config.model_copy(update=changes), cost)


def _twin(plan: Plan, model: Path) -> Path:
    """The attacker has public models as they are. For a private start it takes the ancestor, if known."""
    job, output = plan.jobs[model], f"twins/{model.as_posix()}"
    if model.parts[0] == "models":
        return model
    if job.script == "fetch_model":
        ready = plan.study.defenses[model.name] if model.parts[0] == "defenses" else None
        ancestor = isinstance(ready, Pretrained) and ready.ancestor
        return models.source(plan, ancestor) if ancestor else model
    if job.script == "fit_head":
        return plan.define(
            output, replace(job, inputs={**job.inputs, "images": plan.images(plan.attacker_split)})
        )
    if job.script == "train":
        return plan.define(output, _training(plan, job))
    if job.script == "assemble":
        members = [_twin(plan, member) for member in job["models"]]
        return plan.define(output, replace(job, inputs={**job.inputs, "models": members}))
    if job.script != "choose" or job["notes"]:
        raise KeyProblem("twins", "a defense with 'rounds' or 'against: auto' has no fixed recipe to repeat.")
    twins = {label: _training(plan, plan.jobs[candidate]) for label, candidate, _ in job["candidates"]}
    configs = {label: twin["config"] for label, twin in twins.items()}
    cost = max((twin.cost for twin in twins.values()), key=lambda cost: cost.passes)
    return plan.define(
        output, Job("train_tuned_twin", {"original": model, "needed": configs}, {"configs": configs}, cost)
    )


def cells(plan: Plan, name: str, facts: Facts) -> list[Cell]:
    """The attacks on the test images from one defense's twin, unless a source is that twin already.

    In an audit, a twin that starts from the ancestor needs no secret, so its attacks are transfer attacks.
    """
    original = models.defense(plan, name, "twins")
    if plan.spec(original):
        raise KeyProblem("twins", f"'{name}' is not trained here, so there is no recipe to repeat.")
    if name in facts.twin_sources:
        return []
    twin = _twin(plan, original)
    source = f"{name}-twin"
    is_public = facts.is_audited(name) and facts.ancestors.get(facts.root(name))
    found = []
    for attack in ATTACKS:
        spec = AttackSpec.model_validate({"name": attack, "steps": max(LEAST_STEPS, plan.study.steps)})
        request = attacks.request_for(plan, "test", source, spec)
        store = attacks.define_store(plan, f"attacks/twin/{name}/{attack}.zarr", request, twin, "test")
        found.append(Cell(source=source, attack=attack, store=store, twin=None if is_public else True))
    return found
