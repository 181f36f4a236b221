"""Stores of perturbations, and the predictions on them."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pubdef.plan import models
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import Plan
from pubdef.study.function_cost import expected_passes
from pubdef.study.identity import content
from pubdef.study.requests import Cell
from pubdef.study.sources import TrainedSource
from pubdef_core.attacks.methods import FEATURE_ATTACKS
from pubdef_core.attacks.request import TRAINING_SPLITS, Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.data.layout import STORE_FILES, count_blocks, files_per_unit, pack_size
from pubdef_core.validation import KeyProblem

STORED_BYTES = 0.35
"""For each value of a perturbation, after compression."""


def _checks(plan: Plan, model: Path | list[Path], split: str) -> list[Path]:
    """Test images have no say in training."""
    if split in (*TRAINING_SPLITS, "validation"):
        return []
    members = model if isinstance(model, list) else [model]
    return list(dict.fromkeys(check for member in members for check in plan.checks[member]))


def checks_behind(plan: Plan, defenses: Iterable[Path], cells: Iterable[Cell]) -> list[Path]:
    """The checks of the defenses, and of the study's sources that are in these cells."""
    names = dict.fromkeys(cell.source for cell in cells if cell.source in plan.study.sources)
    return _checks(plan, [*defenses, *(models.source(plan, name) for name in names)], "test")


def define_store(
    plan: Plan,
    output: str,
    request: Request,
    model: Path | list[Path],
    split: str,
    parts: Iterable[Path] = (),
    first: Path | None = None,
) -> Path:
    """One store, in shards if it is large. Shards do not change what it holds.

    `first` holds the same attack on the first images, which are then not attacked again.
    """
    images, count = plan.images(split), request.count(plan.sizes[split])
    copied = plan.jobs[first]["request"].limit if first else 0
    passes = (count - copied) * request.copies * expected_passes(request.attack)
    disk = count * request.copies * plan.pixels * (STORED_BYTES if request.attack.threat.on_grid else 4)
    pack = pack_size(plan.dataset.shape, count)
    units = math.ceil(count_blocks(plan.dataset.shape, count) / (pack or 1)) * request.copies
    files = units * files_per_unit(pack)
    pieces = max(1, min(units, math.ceil(passes * plan.pixels / plan.study.shard_size)))
    path, checks = Path(output), _checks(plan, model, split)
    if path not in plan.jobs:
        plan.size.add("shard_size", pieces - 1)
    cost = Cost(passes * plan.networks(model) / pieces, disk / pieces, 1, files=STORE_FILES + files / pieces)
    inputs = {"model": model, "images": images, "parts": list(parts), "first": first}
    settings: dict[str, Any] = {"request": request}
    if pack:
        settings["pack"] = pack
    extras = {"white_box": path.parts[1] == "white-box"}
    shards = [Path("shards", path, str(k)) for k in range(pieces)] if pieces > 1 else []
    for number, shard in enumerate(shards):
        own = settings | {"shard": (number, pieces)}
        plan.jobs[shard] = Job("generate_attack", inputs, own, cost, checks, extras)
    if shards:  # All that is left is to check and link them, and to hash the whole.
        cost = Cost(files=STORE_FILES + files, read=2 * disk)
    plan.jobs[path] = Job("generate_attack", inputs | {"shards": shards}, settings, cost, checks, extras)
    return path


def resolve(plan: Plan, attack: AttackSpec, split: str) -> AttackSpec:
    if attack.method == "apgd-dlr" and plan.dataset.classes < 3:
        problem = f"'{attack.name}' needs at least 3 classes, and the data has {plan.dataset.classes}."
        raise KeyProblem("attacks", f"{problem} Use apgd-ce.")
    settings = plan.study.training_attacks if split == "train" else plan.study
    if attack.function:
        plan.needs_file("function", Path(attack.function.rpartition(":")[0]))
    return attack.resolved(plan.study.threat, settings.steps, settings.step_size)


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
        options |= {
            "copies": copies,
            "crop": augment,
            "flip": augment and study.data.mirrors and study.data.flip_is_known,
        }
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
    if Path(output := f"attacks/{split}/{source}/{attack.name}{variant}.zarr") in plan.jobs:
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


def define_named(plan: Plan, output: Path) -> None:
    """Any attack from any source can be asked for by its path, whether or not the study lists it."""
    pattern = (
        r"(?:shards/)?attacks/(test|validation|train)/([^/]+)/([^/@]+)(?:@(\d+)-copies|@first-(\d+))?\.zarr"
    )
    if named := re.match(pattern, output.as_posix()):
        split, source, name, copies, limit = named.groups()
        attack = plan.study.attack_named(name, "attacks")
        store(plan, split, source, attack, int(copies or 0) or None, int(limit or 0) or None)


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
        in_paper=attack.in_paper and entry.group != "pubdef" and entry.in_paper is not False,
        attacks_source=attack.attacks_source,
        check=Path("checks/models", source) if tested and isinstance(entry, TrainedSource) else None,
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
        path, settings = (
            Path(f"attacks/imported/{name}.zarr"),
            {"content": content(origin), "request": request},
        )
        plan.jobs[path] = Job(
            "import_images", {"images": plan.images("test")}, settings, extras={"origin": origin}
        )
        cells.append(Cell(source=name, attack="imported", store=path))
    return cells


def white_box(plan: Plan, name: str, model: Path) -> Cell:
    """AutoAttack, or PGD with three restarts, on a defense itself, and on the expectation if it is random."""
    keys = "autoattack" if plan.study.white_box == "autoattack" else {"name": "pgd", "restarts": 3}
    attack = AttackSpec.model_validate(keys)
    output = f"attacks/white-box/{name}/{attack.name}.zarr"
    path = define_store(plan, output, request_for(plan, "test", name, attack), model, "test")
    return Cell(source=name, attack=f"white-box-{attack.name}", store=path, public=False)


def predictions(
    plan: Plan,
    output: str,
    model: Path,
    split: str,
    cells: list[Cell],
    limit: int | None = None,
    *,
    rungs: Sequence[Path] = (),
) -> Path:
    """In a search, `rungs` are the model's scores so far."""
    limit = plan.study.validation_images if split == "validation" else limit
    count = min(plan.sizes[split], limit or math.inf)
    cost = Cost(
        passes=count * (len(cells) + 1) * plan.networks(model) / 3,
        devices=plan.devices(model),
        files=STORE_FILES + 5 * len(cells),  # Two arrays, their folders, and the cache of predictions.
        read=count * len(cells) * plan.pixels * STORED_BYTES,
    )
    plan.jobs[Path(output)] = Job(
        "score",
        {"model": model, "images": plan.images(split), "attacks": cells, "rungs": rungs},
        {"cells": cells, "seed": plan.study.seed, "limit": limit},
        cost,
        _checks(plan, model, split),
        # A model behind a function is checked as it is scored.
        {"after": None, "spec": plan.spec(model) if plan.is_function(model) else None},
    )
    return Path(output)
