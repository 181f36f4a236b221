"""A defense's twin: the same recipe with another seed, on the images that an attacker has."""

from dataclasses import replace
from pathlib import Path

from pubdef.plan import attacks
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


def _store(plan: Plan, original: Path) -> Path:
    """Define a training attack once more, on the attacker's images."""
    job = plan.jobs[original]
    split = plan.attacker_split
    request = job["request"].model_copy(update={"split": split})
    output = Path("attacks", split, *original.parts[2:])
    parts = [_store(plan, part) for part in job["parts"]]
    return attacks.define_store(plan, output.as_posix(), request, job["model"], split, parts)


def _training(plan: Plan, original: Job) -> Job:
    """Return a training job as the attacker repeats it. Another name gives it another seed."""
    config = original["config"]
    split = plan.attacker_split
    changes = {
        "name": f"twin of {config.name}",
        "images": plan.images(split),
        "init": [_twin(plan, start) for start in config.init],
        "stored_attacks": [
            attack.model_copy(update={"store": _store(plan, attack.store)})
            for attack in config.stored_attacks
        ],
    }
    cost = replace(original.cost, passes=original.cost.passes * plan.sizes[split] / plan.sizes["train"])
    return training_job(config.model_copy(update=changes), cost)


def _tuned_training(plan: Plan, model: Path) -> Job:
    """Return the job that repeats whichever of a tuned model's candidates is chosen."""
    candidates = plan.jobs[model]["candidates"]
    twins = {candidate.label: _training(plan, plan.jobs[candidate.model]) for candidate in candidates}
    configs = {label: twin["config"] for label, twin in twins.items()}
    dearest = max(twins.values(), key=lambda twin: twin.cost.passes)
    return Job("train_tuned_twin", {"original": model, "needed": configs}, {"configs": configs}, dearest.cost)


def _ancestor_or_itself(plan: Plan, model: Path) -> Path:
    """Return what the attacker has of a ready-made model: its ancestor if that is known, or else itself."""
    if model.parts[0] == "defenses":
        entry = plan.study.defenses[model.name]
        if isinstance(entry, Pretrained) and entry.ancestor:
            return plan.source(entry.ancestor)
    return model


def _twin(plan: Plan, model: Path) -> Path:
    """Define the attacker's copy of a model, and of all that it is made from."""
    if model.parts[0] == "models":  # The attacker has the sources as they are.
        return model
    job = plan.jobs[model]
    if job.script == "fetch_model":
        return _ancestor_or_itself(plan, model)
    if job.script == "fit_head":
        twin = replace(job, inputs={**job.inputs, "images": plan.images(plan.attacker_split)})
    elif job.script == "train":
        twin = _training(plan, job)
    elif job.script == "assemble":
        members = [_twin(plan, member) for member in job["models"]]
        twin = replace(job, inputs={**job.inputs, "models": members})
    elif job.script == "choose" and not job["notes"]:
        twin = _tuned_training(plan, model)
    else:
        raise KeyProblem("twins", "a defense with 'rounds' or 'against: auto' has no fixed recipe to repeat.")
    return plan.define(f"twins/{model.as_posix()}", twin)


def cells(plan: Plan, name: str, facts: Facts) -> list[Cell]:
    """Define the attacks on the test images from a defense's twin, unless a source is that twin already."""
    original = plan.defense(name, "twins")
    if plan.spec(original):
        raise KeyProblem("twins", f"'{name}' is not trained here, so there is no recipe to repeat.")
    if name in facts.twin_sources:
        return []
    twin = _twin(plan, original)
    source = f"{name}-twin"
    # In an audit, a twin that starts from the ancestor needs no secret, so it makes transfer attacks.
    is_public = facts.is_audited(name) and facts.ancestors.get(facts.root(name))
    found = []
    for attack in ATTACKS:
        spec = AttackSpec.model_validate({"name": attack, "steps": max(LEAST_STEPS, plan.study.steps)})
        request = attacks.request_for(plan, "test", source, spec)
        store = attacks.define_store(plan, f"attacks/twin/{name}/{attack}.zarr", request, twin, "test")
        found.append(Cell(source=source, attack=attack, store=store, twin=None if is_public else True))
    return found
