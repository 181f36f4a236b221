"""The jobs that attack images and store the perturbations, and the cells that describe those stores."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import Plan
from pubdef.study.function_cost import expected_passes
from pubdef.study.identity import content
from pubdef.study.requests import Cell
from pubdef.study.schema import Study
from pubdef.study.sources import TrainedSource
from pubdef_core.attacks.methods import FEATURE_ATTACKS
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.data.layout import STORE_FILES, count_blocks, files_per_unit, pack_size
from pubdef_core.validation import KeyProblem

STORED_BYTES = 0.35
"""What one value of a perturbation in whole grey levels takes, after compression."""
FLOAT_BYTES = 4
_STORE_PATH = re.compile(
    r"(?:shards/)?attacks/(?P<split>test|validation|train)/(?P<source>[^/]+)/(?P<attack>[^/@]+)"
    r"(?:@(?P<copies>\d+)-copies|@first-(?P<limit>\d+))?\.zarr"
)


def define_store(
    plan: Plan,
    output: str,
    request: Request,
    model: Path | list[Path],
    split: str,
    parts: Iterable[Path] = (),
    first: Path | None = None,
) -> Path:
    """Define the job of one store, and cut it into shards if it is large. Shards change no result.

    `parts` are the stores that the attack blends or goes on from. `first` holds the same attack on the first
    images, which are then not attacked again.
    """
    path = Path(output)
    inputs = {"model": model, "images": plan.images(split), "parts": list(parts), "first": first}
    members = model if isinstance(model, list) else [model]
    checks = plan.checks_before(members, split)
    extras = {"white_box": path.parts[1] == "white-box"}

    count = request.count(plan.sizes[split])
    pack = pack_size(plan.dataset.shape, count)
    settings: dict[str, Any] = {"request": request}
    if pack:
        settings["pack"] = pack

    attacked = count
    if first:
        attacked -= plan.jobs[first]["request"].limit
    passes = attacked * request.copies * expected_passes(request.attack)
    value_bytes = STORED_BYTES if request.attack.threat.on_grid else FLOAT_BYTES
    disk = count * request.copies * plan.pixels * value_bytes
    units = math.ceil(count_blocks(plan.dataset.shape, count) / (pack or 1)) * request.copies
    files = units * files_per_unit(pack)
    pieces = max(1, min(units, math.ceil(passes * plan.pixels / plan.study.shard_size)))
    if path not in plan.jobs:
        plan.job_count.add("shard_size", pieces - 1)
    cost = Cost(
        passes=passes * plan.networks(model) / pieces,
        disk=disk / pieces,
        devices=1,
        files=STORE_FILES + files / pieces,
    )

    shards = []
    if pieces > 1:
        shards = [Path("shards", path, str(number)) for number in range(pieces)]
        for number, shard in enumerate(shards):
            shard_settings = settings | {"shard": (number, pieces)}
            plan.jobs[shard] = Job("generate_attack", inputs, shard_settings, cost, checks, extras)
        # The store's own job then only checks and links the shards, and hashes the whole.
        cost = Cost(files=STORE_FILES + files, read=2 * disk)
    plan.jobs[path] = Job("generate_attack", inputs | {"shards": shards}, settings, cost, checks, extras)
    return path


def resolve(plan: Plan, attack: AttackSpec, split: str) -> AttackSpec:
    """Fill in the budget, steps and step size that the attack leaves to the study."""
    study = plan.study
    if attack.method == "apgd-dlr" and plan.dataset.classes < 3:
        problem = f"'{attack.name}' needs at least 3 classes, and the data has {plan.dataset.classes}."
        raise KeyProblem("attacks", f"{problem} Use apgd-ce.")
    if attack.function:
        plan.needs_function("function", attack.function)
    if split == "train":
        return attack.resolved(study.threat, study.training_attacks.steps, study.training_attacks.step_size)
    return attack.resolved(study.threat, study.steps, study.step_size)


def _at_budget(plan: Plan, attack: AttackSpec, epsilon: float) -> AttackSpec:
    """Return the attack at another budget. A step size that the study sets is scaled with it."""
    step_size = attack.step_size or plan.study.step_size
    if step_size:
        usual = attack.epsilon or plan.study.epsilon
        step_size = step_size * epsilon / (usual or 1)
    return attack.model_copy(update={"epsilon": epsilon, "step_size": step_size})


def request_for(
    plan: Plan,
    split: str,
    source: str,
    attack: AttackSpec,
    copies: int | None = None,
    limit: int | None = None,
) -> Request:
    """Gather all that decides a store. An attack on the whole training split has augmented copies."""
    study = plan.study
    if split == "validation":
        limit = study.validation_images
    augmentation: dict[str, Any] = {}
    if split == "train" and not limit:
        augment = study.training_attacks.augment
        augmentation = {
            "copies": max(copies or 1, study.training_attacks.copies),
            "crop": augment,
            "flip": augment and study.data.mirrors and study.data.flip_is_known,
        }
    return Request(
        attack=resolve(plan, attack, split),
        source=source,
        split=split,
        seed=study.seed,
        precision=study.precision,
        limit=limit,
        **augmentation,
    )


def _variant(plan: Plan, copies: int | None, limit: int | None, epsilon: float | None) -> str:
    """Return the ending of a store's name that says how it differs from the usual one."""
    ending = ""
    if limit:
        ending = f"@first-{limit}"
    elif copies and copies > plan.study.training_attacks.copies:
        ending = f"@{copies}-copies"
    if epsilon is not None:
        ending += f"@eps-{epsilon:g}"
    return ending


def store(
    plan: Plan,
    split: str,
    source: str,
    attack: AttackSpec,
    copies: int | None = None,
    limit: int | None = None,
    epsilon: float | None = None,
) -> Path:
    """Return the store of an attack from one of the study's sources, and define its jobs if they are new."""
    output = f"attacks/{split}/{source}/{attack.name}{_variant(plan, copies, limit, epsilon)}.zarr"
    if Path(output) in plan.jobs:
        return Path(output)
    parts = []
    key = f"attacks.{attack.name}"
    for name in attack.of:
        with plan.resolving(key):
            part = plan.study.attack_named(name, key)
            parts.append(store(plan, split, source, part, copies, limit, epsilon))
    if epsilon is not None:
        attack = _at_budget(plan, attack, epsilon)
    entry = plan.study.sources.get(source)
    if isinstance(entry, TrainedSource) and entry.layer and attack.method in FEATURE_ATTACKS:
        attack = attack.model_copy(update={"layer": attack.layer or entry.layer})
    request = request_for(plan, split, source, attack, copies, limit)
    return define_store(plan, output, request, plan.source(source), split, parts)


def define_named(plan: Plan, output: Path) -> None:
    """Define the store that a path names. A user may ask for any attack, even one that is not listed."""
    named = _STORE_PATH.match(output.as_posix())
    if named:
        attack = plan.study.attack_named(named["attack"], "attacks")
        copies = int(named["copies"] or 0) or None
        limit = int(named["limit"] or 0) or None
        store(plan, named["split"], named["source"], attack, copies, limit)


def cell(plan: Plan, split: str, source: str, attack: AttackSpec, epsilon: float | None = None) -> Cell:
    """Define an attack from a source, and describe it. Only a transfer attack takes another `epsilon`."""
    model = plan.source(source)
    entry = plan.study.sources[source]
    public = plan.study.is_public(source)
    bounded = plan.study.contains(attack)
    if not (public and bounded):
        epsilon = None
    check = None
    if isinstance(entry, TrainedSource) and plan.checks_before([model], split):
        check = Path("checks/models", source)
    return Cell(
        source=source,
        attack=attack.name,
        store=store(plan, split, source, attack, epsilon=epsilon),
        group=entry.group,
        public=public,
        bounded=bounded,
        in_paper=plan.study.is_in_paper(source, attack),
        attacks_source=attack.attacks_source,
        check=check,
    )


def _check_names(study: Study) -> None:
    """Check the names by which attacks choose their sources, and sources their attacks."""
    for attack in study.columns:
        for name in attack.sources or ():
            study.require("sources", name, f"attacks.{attack.name}.sources")
    for name, source in study.sources.items():
        for attack_name in source.skip:
            study.attack_named(attack_name, f"sources.{name}.skip")
        for attack_name in source.only or ():
            study.attack_named(attack_name, f"sources.{name}.only")


def grid(plan: Plan, epsilon: float | None = None) -> list[Cell]:
    """Define every cell of the study on the test images, or just its transfer attacks at another budget."""
    _check_names(plan.study)
    cells = [cell(plan, "test", source, attack, epsilon) for source, attack in plan.study.pairs()]
    if epsilon is None:
        return cells
    return [each for each in cells if each.is_transfer]


def imported(plan: Plan) -> list[Cell]:
    """Define a cell for each set of adversarial images that was made elsewhere."""
    cells = []
    for name, origin in (plan.study.imported or {}).items():
        plan.needs_file(f"imported.{name}", origin)
        request = request_for(plan, "test", name, AttackSpec(name="imported", method="noise"))
        path = Path(f"attacks/imported/{name}.zarr")
        plan.jobs[path] = Job(
            "import_images",
            inputs={"images": plan.images("test")},
            settings={"content": content(origin), "request": request},
            extras={"origin": origin},
        )
        cells.append(Cell(source=name, attack="imported", store=path))
    return cells


def white_box(plan: Plan, name: str, model: Path) -> Cell:
    """Define the attack on a defense's own weights: AutoAttack, or PGD with three restarts."""
    if plan.study.white_box == "autoattack":
        attack = AttackSpec.model_validate("autoattack")
    else:
        attack = AttackSpec.model_validate({"name": "pgd", "restarts": 3})
    output = f"attacks/white-box/{name}/{attack.name}.zarr"
    path = define_store(plan, output, request_for(plan, "test", name, attack), model, "test")
    return Cell(source=name, attack=f"white-box-{attack.name}", store=path, public=False)
