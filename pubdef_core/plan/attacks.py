"""Stores of perturbations, and the predictions on them."""

import math
import re
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pubdef_core.data.layout import block_size
from pubdef_core.plan import models
from pubdef_core.plan.definitions import Cost, Import, Scoring, Store
from pubdef_core.plan.plan import Plan
from pubdef_core.study.attack_methods import FEATURE_ATTACKS
from pubdef_core.study.attacks import AttackSpec
from pubdef_core.study.identity import content, identity
from pubdef_core.study.messages import KeyProblem
from pubdef_core.study.requests import TRAINING_SPLITS, Cell, Request
from pubdef_core.study.sources import TrainedSource

STORED_BYTES = 0.35
"""For each value of a perturbation, after compression."""


def _checks(plan: Plan, model: Path, split: str) -> list[Path]:
    """Test images have no say in training."""
    return [] if split in (*TRAINING_SPLITS, "validation") else plan.checks[model]


def define_store(
    plan: Plan, output: str, request: Request, model: Path, split: str, parts: Iterable[Path] = ()
) -> Path:
    """One store from one model, in shards if it is large. Shards do not change what it holds."""
    images, count = plan.images(split), request.count(plan.sizes[split])
    passes = count * request.copies * request.attack.passes
    disk = count * request.copies * plan.pixels * (STORED_BYTES if request.attack.threat.on_grid else 4)
    units = math.ceil(count / block_size(plan.outline.shape)) * request.copies
    pieces = max(1, min(units, math.ceil(passes * plan.pixels / plan.study.shard_size)))
    if (path := Path(output)) not in plan.stores:
        plan.size.add("shard_size", pieces - 1)
    cost = Cost(passes * plan.networks(model) / pieces, disk / pieces, 1)
    plan.stores[path] = Store(
        request, model, images, list(parts), _checks(plan, model, split), cost, path, pieces
    )
    return path


def resolve(plan: Plan, attack: AttackSpec, split: str) -> AttackSpec:
    if attack.method == "apgd-dlr" and plan.outline.classes < 3:
        problem = f"'{attack.name}' needs at least 3 classes, and the data has {plan.outline.classes}."
        raise KeyProblem("attacks", f"{problem} Use apgd-ce.")
    settings = plan.study.training_attacks if split == "train" else plan.study
    if attack.function:
        plan.needs_file("function", Path(attack.function.rpartition(":")[0]))
    return identity(attack.resolved(plan.study.threat, settings.steps, settings.step_size))


def _at(plan: Plan, attack: AttackSpec, epsilon: float) -> AttackSpec:
    """At another budget. A step size that the study sets grows with it."""
    step, usual = attack.step_size or plan.study.step_size, attack.epsilon or plan.study.epsilon
    return attack.model_copy(update={"epsilon": epsilon, "step_size": step and step * epsilon / (usual or 1)})


def request_for(
    plan: Plan,
    split: str,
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
    split: str,
    source: str,
    attack: AttackSpec,
    copies: int | None = None,
    limit: int | None = None,
    epsilon: float | None = None,
) -> Path:
    """The name says so if a store has more `copies`, just `limit` images, or another `epsilon`."""
    more = copies and copies > plan.study.training_attacks.copies
    variant = f"@first-{limit}" if limit else f"@{copies}-copies" if more else ""
    variant += "" if epsilon is None else f"@eps-{epsilon:g}"
    if Path(output := f"attacks/{split}/{source}/{attack.name}{variant}.zarr") in plan.stores:
        return Path(output)
    key = f"attacks.{attack.name}"
    with plan.resolving(key) if attack.of else nullcontext():
        named = (plan.study.attack_named(name, key) for name in attack.of)
        parts = [store(plan, split, source, part, copies, limit, epsilon) for part in named]
    attack = attack if epsilon is None else _at(plan, attack, epsilon)
    entry = plan.study.sources.get(source)
    if isinstance(entry, TrainedSource) and entry.layer and attack.method in FEATURE_ATTACKS:
        attack = attack.model_copy(update={"layer": attack.layer or entry.layer})
    request = request_for(plan, split, source, attack, copies, limit)
    return define_store(plan, output, request, models.source(plan, source), split, parts)


def store_named(plan: Plan, split: str, source: str, name: str) -> Store:
    """From a rule's wildcards. Any attack can be asked for, whether or not the study lists it."""
    name, _, variant = name.partition("@")
    copies, limit = (re.fullmatch(pattern, variant) for pattern in (r"(\d+)-copies", r"first-(\d+)"))
    attack = plan.study.attack_named(name, "attacks")
    return plan.stores[store(plan, split, source, attack, copies and int(copies[1]), limit and int(limit[1]))]


def cell(plan: Plan, split: str, source: str, attack: AttackSpec, epsilon: float | None = None) -> Cell:
    study, model, entry = plan.study, models.source(plan, source), plan.study.sources[source]
    public, bounded = study.is_public(source), study.contains(attack)
    path = store(plan, split, source, attack, epsilon=epsilon if public and bounded else None)
    tested = bool(_checks(plan, model, split))
    return Cell(
        source=source,
        attack=attack.name,
        store=path,
        group=entry.group,
        public=public,
        bounded=bounded,
        in_paper=attack.in_paper and entry.group != "pubdef",
        attacks_source=attack.attacks_source,
        check=Path("checks/models", source) if tested and isinstance(entry, TrainedSource) else None,
        raced=(study.search == "race" and public and bounded and attack.method != "noise") or None,
    )


def grid(plan: Plan, epsilon: float | None = None) -> list[Cell]:
    """Every (source, attack) of the study on the test images, or its transfer attacks at another budget."""
    study = plan.study
    for attack in study.columns:
        for name in attack.sources or ():
            study.require("sources", name, f"attacks.{attack.name}.sources")
    for name, source in study.sources.items():
        for key, listed in (("skip", source.skip), ("only", source.only or [])):
            for attack_name in listed:
                study.attack_named(attack_name, f"sources.{name}.{key}")
    pairs = [(s, a) for s in study.sources for a in study.columns if study.runs(s, a)]
    cells = [cell(plan, "test", source, attack, epsilon) for source, attack in pairs]
    return cells if epsilon is None else [c for c in cells if c.public and c.bounded]


def imported(plan: Plan) -> list[Cell]:
    """Adversarial images that were made elsewhere."""
    cells = []
    for name, origin in (plan.study.imported or {}).items():
        plan.needs_file(f"imported.{name}", origin)
        request = request_for(plan, "test", name, AttackSpec(name="imported", method="noise"))
        plan.imports[path := Path(f"attacks/imported/{name}.zarr")] = Import(origin, content(origin), request)
        cells.append(Cell(source=name, attack="imported", store=path))
    return cells


def white_box(plan: Plan, name: str, model: Path) -> Cell:
    """PGD with three restarts on a defense itself, and on the expectation if it is random."""
    request = request_for(plan, "test", name, AttackSpec(name="pgd", method="pgd", restarts=3))
    path = define_store(plan, f"attacks/white-box/{name}/pgd.zarr", request, model, "test")
    return Cell(source=name, attack="white-box-pgd", store=path, public=False)


def predictions(
    plan: Plan, output: str, model: Path, split: str, cells: list[Cell], limit: int | None = None, **race: Any
) -> Path:
    limit = plan.study.validation_images if split == "validation" else limit
    count = min(plan.sizes[split], limit or math.inf)
    cost = Cost(count * (len(cells) + 1) * plan.networks(model) / 3, 0, 1)
    checks = _checks(plan, model, split)
    plan.scorings[Path(output)] = Scoring(
        model, plan.images(split), cells, plan.study.seed, limit, checks, cost, **race
    )
    return Path(output)
