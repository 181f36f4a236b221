"""The jobs that fetch a ready-made model, adapt it to the data's classes, and check its clean accuracy."""

import math
from pathlib import Path

from pubdef.inputs.data.settings import Split
from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import TASK, Plan
from pubdef.plan.training import define_training, home_of
from pubdef.study.defenses import Standard
from pubdef.study.identity import user_files

FINETUNING = {
    "method": "standard",
    "optimizer": "adamw",
    "learning_rate": 1e-4,
    "batch_size": 32,
    "min_crop_area": 0.5,
    "freeze_batch_norm": True,  # The head was fitted on these statistics, and new ones would undo that.
}
FINETUNING_IMAGES = 1800
"""About how many images `adapt: finetune` sees, in up to ten epochs."""
FILE_REVISION = 2
"""Raise it when a model's file is read differently. The script's revision would repeat every download."""


def checked(plan: Plan, model: Path, published: float | None) -> Path:
    """Define the check of a model's clean accuracy against the `published` one, and return the model."""
    spec = plan.spec(model)
    data = None
    if spec and spec == plan.study.owner:  # The images were read for this model, and that may be at fault.
        data = plan.study.data
    check = "checks" / model
    plan.jobs[check] = Job(
        "check_model",
        inputs={"model": model, "images": plan.images("test")},
        settings={"published": published},
        cost=Cost(passes=min(plan.sizes["test"], 2000) / 3, devices=plan.devices(model)),
        extras={"spec": spec, "data": data},
    )
    plan.checks[model].append(check)
    return model


def _is_source(output: str) -> bool:
    return output.startswith("models/")


def _fetched(plan: Plan, output: str, spec: ModelSpec) -> Path:
    settings: dict[str, object] = {"spec": spec}
    if spec.file:
        settings["revision"] = FILE_REVISION
    return plan.define(output, Job("fetch_model", {"task": TASK}, settings, Cost(disk=2e8)))


def _adapted(plan: Plan, output: str, spec: ModelSpec, key: str, split: Split) -> Path:
    """Define a backbone with a new head, which `adapt: finetune` then trains as a whole."""
    home = home_of(output)
    bare = spec.model_copy(update={"adapt": "head", "fit_on": None})
    backbone = _fetched(plan, f"{home}/backbone", bare)
    # With test images only, a source gets a head for each fold of them.
    folds = not plan.sizes["train"] and spec.adapt == "head" and _is_source(output)
    if spec.fit_on:
        split = spec.fit_on
    elif folds:
        split = "test"
    fitting = Job(
        "fit_head",
        inputs={"backbone": backbone, "images": plan.images(split, f"{key}.adapt")},
        settings={"folds": folds},
        cost=Cost(passes=plan.sizes[split] / 3, disk=2e8, devices=1),
    )
    if spec.adapt == "head":
        return plan.define(output, fitting)
    epochs = min(10, math.ceil(FINETUNING_IMAGES / plan.sizes[split]))
    recipe = Standard.model_validate(FINETUNING | {"epochs": epochs})
    with_head = plan.define(f"{home}/head", fitting)
    return define_training(plan, output, output, recipe, key, split, [with_head])


def ready_made(plan: Plan, output: str, spec: ModelSpec, key: str, split: Split = "train") -> Path:
    """Define a model from a hub or from the user. A backbone is adapted on `split`, or on its `fit_on`."""
    for name, file in user_files(spec):
        plan.needs_file(name, file)
    if spec.adapt:
        model = _adapted(plan, output, spec, key, split)
        published = spec.accuracy if _is_source(output) else None
        return checked(plan, model, published)
    model = _fetched(plan, output, spec)
    if spec.predict:  # A function is checked as it is scored.
        return model
    return checked(plan, model, spec.accuracy)
