"""A defense's twin: the same recipe with another seed, on the images that an attacker has."""

from dataclasses import replace
from pathlib import Path

from pubdef_core.plan import attacks, models
from pubdef_core.plan.definitions import Assembly, Choice, Download, Fitting, Training, TunedTwin
from pubdef_core.plan.plan import Plan
from pubdef_core.study.attacks import AttackSpec
from pubdef_core.study.defenses import Pretrained
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.requests import Cell

ATTACKS = ("pgd", "mpgd", "dim", "mpgd-decoy-runner-up")
LEAST_STEPS = 20


def _store(plan: Plan, path: Path) -> Path:
    """A training attack, made on the attacker's images."""
    store, split = plan.stores[path], plan.attacker_split
    request, parts = store.request.model_copy(update={"split": split}), [_store(plan, p) for p in store.parts]
    output = Path("attacks", split, *path.parts[2:]).as_posix()
    return attacks.define_store(plan, output, request, store.model, split, parts)


def _training(plan: Plan, original: Training) -> Training:
    course, sizes, split = original.course, plan.outline.sizes, plan.attacker_split
    changes = {
        "name": f"twin of {course.name}",
        "images": plan.images(split),
        "init": [_twin(plan, start) for start in course.init],
        "streams": [s.model_copy(update={"store": _store(plan, s.store)}) for s in course.streams],
    }
    cost = replace(original.cost, passes=original.cost.passes * sizes[split] / sizes["train"])
    return Training(course.model_copy(update=changes), cost)


def _twin(plan: Plan, model: Path) -> Path:
    """The attacker has public models as they are. For a private start it takes the ancestor, if known."""
    entry, output = plan.models[model], f"twins/{model.as_posix()}"
    if model.parts[0] == "models":
        return model
    if isinstance(entry, Download):
        ready = plan.study.defenses[model.name] if model.parts[0] == "defenses" else None
        ancestor = isinstance(ready, Pretrained) and ready.ancestor
        return models.source(plan, ancestor) if ancestor else model
    if isinstance(entry, Fitting):
        return plan.define(output, replace(entry, images=plan.images(plan.attacker_split)))
    if isinstance(entry, Training):
        return plan.define(output, _training(plan, entry))
    if isinstance(entry, Assembly):
        return plan.define(output, replace(entry, models=[_twin(plan, member) for member in entry.models]))
    if not isinstance(entry, Choice) or entry.notes:
        raise KeyProblem("twins", "a defense with 'rounds' or 'against: auto' has no fixed recipe to repeat.")
    originals = {label: plan.models[candidate] for label, candidate, _ in entry.candidates}
    twins = {label: _training(plan, one) for label, one in originals.items() if isinstance(one, Training)}
    cost = max((twin.cost for twin in twins.values()), key=lambda cost: cost.passes)
    return plan.define(output, TunedTwin({label: twin.course for label, twin in twins.items()}, model, cost))


def cells(plan: Plan, name: str) -> list[Cell]:
    """The attacks on the test images from one defense's twin."""
    if isinstance(plan.models[original := models.defense(plan, name, "twins")], Download):
        raise KeyProblem("twins", f"'{name}' is not trained here, so there is no recipe to repeat.")
    twin, source, found = _twin(plan, original), f"{name}-twin", []
    for attack in ATTACKS:
        spec = AttackSpec.model_validate({"name": attack, "steps": max(LEAST_STEPS, plan.study.steps)})
        request = attacks.request_for(plan, "test", source, spec)
        store = attacks.define_store(plan, f"attacks/twin/{name}/{attack}.zarr", request, twin, "test")
        found.append(Cell(source=source, attack=attack, store=store, twin=True))
    return found
