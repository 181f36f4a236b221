"""Stores of perturbations, and the predictions on them."""

import math
import re
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pubdef_core.data.layout import block_size
from pubdef_core.plan import models
from pubdef_core.plan.definitions import Cost, Scoring, Store
from pubdef_core.plan.plan import Plan
from pubdef_core.study.attacks import FEATURE_ATTACKS, AttackSpec
from pubdef_core.study.base import grey_levels
from pubdef_core.study.data import Split
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.requests import Cell, Request
from pubdef_core.study.sources import TrainedSource

STORED_BYTES = 0.35
"""For each value of a perturbation, after compression."""


def define_store(
    plan: Plan, output: str, request: Request, model: Path, split: Split, parts: Iterable[Path] = ()
) -> Path:
    """One store from one model, in shards if it is large. Shards do not change what it holds."""
    images, count = plan.images(split), request.count(plan.outline.sizes[split])
    passes = count * request.copies * request.attack.passes
    disk = count * request.copies * plan.pixels * (4 if request.attack.method == "cw" else STORED_BYTES)
    units = math.ceil(count / block_size(plan.outline.shape)) * request.copies
    pieces = max(1, min(units, math.ceil(passes * plan.pixels / plan.study.shard_size)))
    if (path := Path(output)) not in plan.stores:
        plan.size.add("shard_size", pieces - 1)
    cost = Cost(passes * plan.networks(model) / pieces, disk / pieces, 1)
    checks = plan.checks[model] if split == "test" else []  # Test images have no say in training.
    plan.stores[path] = Store(request, model, images, list(parts), checks, cost, path, pieces)
    return path


def resolve(plan: Plan, attack: AttackSpec, split: Split) -> AttackSpec:
    if attack.method == "apgd-dlr" and plan.outline.classes < 3:
        problem = f"'{attack.name}' needs at least 3 classes, and the data has {plan.outline.classes}."
        raise KeyProblem("attacks", f"{problem} Use apgd-ce.")
    settings = plan.study.training_attacks if split == "train" else plan.study
    attack = attack.resolved(plan.study.epsilon, settings.steps, settings.step_size)
    return attack.model_copy(update={"step_size": attack.step_size and min(attack.step_size, 1.0)})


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
    attack = resolve(plan, attack, split)
    return Request(
        attack=attack, source=source, split=split, seed=study.seed, precision=study.precision, **options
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
    more = copies and copies > plan.study.training_attacks.copies
    variant = f"@first-{limit}" if limit else f"@{copies}-copies" if more else ""
    if Path(output := f"attacks/{split}/{source}/{attack.name}{variant}.zarr") in plan.stores:
        return Path(output)
    key = f"attacks.{attack.name}"
    with plan.resolving(key) if attack.of else nullcontext():
        parts = [
            store(plan, split, source, plan.study.attack_named(n, key), copies, limit) for n in attack.of
        ]
    entry = plan.study.sources.get(source)
    if isinstance(entry, TrainedSource) and entry.layer and attack.method in FEATURE_ATTACKS:
        attack = attack.model_copy(update={"layer": attack.layer or entry.layer})
    request = request_for(plan, split, source, attack, copies, limit)
    return define_store(plan, output, request, models.source(plan, source), split, parts)


def store_named(plan: Plan, split: Split, source: str, name: str) -> Store:
    """From a rule's wildcards. Any attack can be asked for, whether or not the study lists it."""
    name, _, variant = name.partition("@")
    copies, limit = (re.fullmatch(pattern, variant) for pattern in (r"(\d+)-copies", r"first-(\d+)"))
    attack = plan.study.attack_named(name, "attacks")
    return plan.stores[store(plan, split, source, attack, copies and int(copies[1]), limit and int(limit[1]))]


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
    request = request_for(plan, "test", name, AttackSpec(name="pgd", method="pgd", restarts=3))
    path = define_store(plan, f"attacks/white-box/{name}/pgd.zarr", request, model, "test")
    return Cell(source=name, attack="white-box-pgd", store=path, public=False)


def predictions(
    plan: Plan, output: str, model: Path, split: Split, cells: list[Cell], limit: int | None = None
) -> Path:
    limit = plan.study.validation_images if split == "validation" else limit
    count = min(plan.outline.sizes[split], limit or math.inf)
    cost = Cost(count * (len(cells) + 1) * plan.networks(model) / 3, 0, 1)
    checks = plan.checks[model] if split == "test" else []
    plan.scorings[Path(output)] = Scoring(
        model, plan.images(split), cells, plan.study.seed, limit, checks, cost
    )
    return Path(output)
