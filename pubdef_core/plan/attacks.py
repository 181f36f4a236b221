"""Jobs that fill stores of perturbations."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pubdef_core.data.layout import block_size
from pubdef_core.plan import models
from pubdef_core.plan.builder import Plan
from pubdef_core.plan.jobs import Cost
from pubdef_core.study.attacks import FEATURE_ATTACKS, AttackSpec
from pubdef_core.study.base import grey_levels
from pubdef_core.study.data import Split
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.requests import Cell, Request
from pubdef_core.study.sources import TrainedSource

STORED_BYTES = 0.35
"""For each value of a perturbation, after compression."""


def add_store(
    plan: Plan, output: str, request: Request, model: Path, split: Split, parts: Iterable[Path] = ()
) -> Path:
    """One store from one model, in shards if it is large. Shards do not change what it holds."""
    images, count = plan.images(split), request.count(plan.outline.sizes[split])
    floats = request.attack.method == "cw"
    passes = count * request.copies * request.attack.passes
    disk = count * request.copies * plan.pixels * (4 if floats else STORED_BYTES)
    arguments = {"request": request, "model": model, "images": images, "parts": list(parts)}
    units = math.ceil(count / block_size(plan.outline.shape)) * request.copies
    shards = min(units, math.ceil(passes * plan.pixels / plan.study.shard_size))
    if shards <= 1:
        return plan.add("attack", output, arguments, Cost(passes, disk, 1), uses=[model])
    cost = Cost(passes / shards, disk / shards, 1)
    pieces = [
        plan.add("attack", f"shards/{output}/{k}", arguments | {"shard": (k, shards)}, cost, uses=[model])
        for k in range(shards)
    ]
    return plan.add("merge_shards", output, {"request": request, "images": images, "shards": pieces})


def resolve(plan: Plan, attack: AttackSpec, split: Split) -> AttackSpec:
    study = plan.study
    if attack.method == "apgd-dlr" and plan.outline.classes < 3:
        raise KeyProblem(
            "attacks",
            f"'{attack.name}' needs at least 3 classes, and the data has {plan.outline.classes}. "
            "Use apgd-ce.",
        )
    settings = study.training_attacks if split == "train" else study
    return attack.resolved(study.epsilon, settings.steps, settings.step_size)


def request_for(
    plan: Plan,
    split: Split,
    source: str,
    attack: AttackSpec,
    copies: int | None = None,
    limit: int | None = None,
) -> Request:
    study = plan.study
    options: dict[str, Any] = {"limit": study.validation_images if split == "validation" else limit}
    if split == "train" and not limit:
        augment = study.training_attacks.augment
        copies = max(copies or 1, study.training_attacks.copies)
        options |= {"copies": copies, "crop": augment, "flip": augment and study.data.mirrors}
    return Request(
        attack=resolve(plan, attack, split),
        source=source,
        split=split,
        seed=study.seed,
        precision=study.precision,
        **options,
    )


def store(
    plan: Plan,
    split: Split,
    source: str,
    attack: AttackSpec,
    copies: int | None = None,
    limit: int | None = None,
) -> Path:
    """A training store with more `copies` than the study's, or of just `limit` images, is named so."""
    variant = ""
    if limit:
        variant = f"@first-{limit}"
    elif copies and copies > plan.study.training_attacks.copies:
        variant = f"@{copies}-copies"
    if (output := f"attacks/{split}/{source}/{attack.name}{variant}.zarr") in plan.jobs:
        return Path(output)
    key = f"attacks.{attack.name}"
    with plan.resolving(key) if attack.of else nullcontext():
        parts = [
            store(plan, split, source, plan.study.attack_named(name, key), copies, limit)
            for name in attack.of
        ]
    entry = plan.study.sources.get(source)
    if isinstance(entry, TrainedSource) and entry.layer and attack.method in FEATURE_ATTACKS:
        attack = attack.model_copy(update={"layer": attack.layer or entry.layer})
    request = request_for(plan, split, source, attack, copies, limit)
    return add_store(plan, output, request, models.source(plan, source), split, parts)


def cell(plan: Plan, split: Split, source: str, attack: AttackSpec) -> Cell:
    study, path = plan.study, store(plan, split, source, attack)
    within = attack.epsilon is None or grey_levels(attack.epsilon) <= grey_levels(study.epsilon)
    return Cell(
        source=source,
        attack=attack.name,
        store=path,
        group=study.sources[source].group,
        public=study.is_public(source),
        bounded=within and attack.method != "cw",
        in_paper=attack.in_paper,
        attacks_source=attack.attacks_source,
    )


def grid(plan: Plan) -> list[Cell]:
    """Every (source, attack) of the study, on the test images."""
    study = plan.study
    for attack in study.attacks:
        for name in attack.sources or ():
            study.require("sources", name, f"attacks.{attack.name}.sources")
    for name, source in study.sources.items():
        for skipped in source.skip:
            study.attack_named(skipped, f"sources.{name}.skip")
    return [cell(plan, "test", s, a) for s in study.sources for a in study.attacks if study.runs(s, a)]


def white_box(plan: Plan, name: str, model: Path) -> Cell:
    """PGD with three restarts on a defense itself, and on the expectation if it is random."""
    attack = AttackSpec(name="pgd", method="pgd", restarts=3)
    request = request_for(plan, "test", name, attack)
    path = add_store(plan, f"attacks/white-box/{name}/pgd.zarr", request, model, "test")
    return Cell(source=name, attack="white-box-pgd", store=path, public=False)


def predictions(
    plan: Plan, output: str, model: Path, split: Split, cells: list[Cell], limit: int | None = None
) -> Path:
    limit = plan.study.validation_images if split == "validation" else limit
    count = min(plan.outline.sizes[split], limit or math.inf)
    arguments = {
        "model": model,
        "images": plan.images(split),
        "cells": cells,
        "seed": plan.study.seed,
        "limit": limit,
    }
    return plan.add("score", output, arguments, Cost(count * (len(cells) + 1) / 3, 0, 1), uses=[model])
