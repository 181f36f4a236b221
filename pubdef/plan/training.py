"""Trained models: one training run, the candidates of a tuned defense, and the rounds of an adaptive one."""

import math
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

from pubdef.inputs.data.settings import Split
from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan import attacks, models
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import TASK, Plan
from pubdef.study import defenses as recipes
from pubdef.study.defenses import PubDef, Strategy, Trained
from pubdef.study.function_cost import expected_passes
from pubdef.study.requests import Cell, TrainingRequest
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.defenses.settings import StoredAttack
from pubdef_core.errors import suggest
from pubdef_core.models.architectures.table import is_own
from pubdef_core.provenance import digest
from pubdef_core.validation import KeyProblem

_PLANNING_KEYS = ("against", *recipes.SELECTION_KEYS)
"""They shape the jobs around a training run, and not the run itself."""
READY_MADE_SIZE = 20
"""A guess, by which fine-tuning a public backbone gets several threads."""


def opponents(plan: Plan, recipe: Trained, key: str) -> list[Strategy]:
    """What `against` names. By default, the first source of each group."""
    against = getattr(recipe, "against", None)
    if not isinstance(against, list):
        against = [names[0] for names in plan.study.groups().values()]
    if not against:
        raise KeyProblem(f"{key}.against", "there is no public source to train against.")
    strategies = [Strategy.model_validate(entry) for entry in against]
    for strategy in strategies:
        plan.study.require("sources", strategy.source, f"{key}.against")
    return strategies


def _mix(plan: Plan, recipe: Trained, key: str) -> dict[tuple[str, str], float]:
    """The weight of each (source, attack) that a defense trains on."""
    if not (isinstance(recipe, PubDef) or (isinstance(recipe, recipes.Custom) and recipe.against)):
        return {}
    decoys, decoy_share = getattr(recipe, "decoy_attacks", []), getattr(recipe, "decoy_share", None)
    mix: dict[tuple[str, str], float] = defaultdict(float)
    for strategy in opponents(plan, recipe, key):
        plain = [strategy.attack] if strategy.attack else recipe.attacks
        shares = [(plain, 1 - decoy_share), (decoys, decoy_share)] if decoy_share else [(plain, 1.0)]
        for names, share in shares:
            for name in names:
                mix[strategy.source, name] += strategy.weight * share / len(names)
    return mix


def _streams(plan: Plan, recipe: Trained, key: str) -> list[StoredAttack]:
    stored_attacks = []
    if isinstance(recipe, recipes.Retrained):
        attack = plan.study.attack_named(recipe.attack, f"{key}.attack")
        sources = opponents(plan, recipe, key)
        each = math.ceil(recipe.examples / len(sources))
        for strategy in sources:
            store = attacks.store(plan, "train", strategy.source, attack, limit=each)
            stored_attacks.append(
                StoredAttack(source=strategy.source, attack=attack.name, weight=1, store=store)
            )
    for (source, name), weight in _mix(plan, recipe, key).items():
        attack = plan.study.attack_named(name, f"{key}.attacks")
        store = attacks.store(plan, "train", source, attack, getattr(recipe, "copies", None))
        check = attacks.store(plan, "validation", source, attack)
        stored_attacks.append(
            StoredAttack(source=source, attack=attack.name, weight=weight, store=store, check=check)
        )
    return stored_attacks


def _starting_models(plan: Plan, home: str, name: str, recipe: Trained, key: str) -> list[Path]:
    init, study = recipe.init, plan.study
    if isinstance(init, ModelSpec):
        return [models.ready_made(plan, f"{home}/init", init, f"{key}.init")]
    if init is not None:
        if init in study.defenses and key != f"defenses.{init}":
            return [models.defense(plan, init)]
        if init not in study.sources:
            hint = suggest(init, [*study.sources, *study.defenses])
            raise KeyProblem(f"{key}.init", f"'{init}' is neither a source nor another defense. {hint}")
        return [models.source(plan, init)]
    if not isinstance(recipe, recipes.Dverge):
        return []
    shared = {k: v for k, v in recipe.settings().items() if k in recipes.Training.model_fields}
    epochs = recipe.pretrain_epochs or recipe.epochs
    normal = recipes.Standard(**shared | {"method": "standard", "epochs": epochs})
    return [
        trained(plan, f"{home}/start-{n}", f"{name} start {n}", normal, key) for n in range(recipe.members)
    ]


def _start_keys(recipe: Trained) -> set[str]:
    """The keys that decide the starting models. Candidates share these unless one of the keys is tuned."""
    if isinstance(recipe, recipes.Dverge) and recipe.init is None:
        unused = {"gpus", "epochs"} if recipe.pretrain_epochs else {"gpus"}
        return {"pretrain_epochs", *recipes.Training.model_fields} - unused
    return {"init"}


def _starts_ready_made(plan: Plan, recipe: Trained) -> bool:
    named = plan.study.sources | plan.study.defenses
    start = named.get(recipe.init) if isinstance(recipe.init, str) else recipe.init
    return isinstance(start, ModelSpec | recipes.Pretrained)


def _cost(plan: Plan, recipe: Trained, stored_attacks: int, split: Split = "train") -> Cost:
    passes = plan.dataset.sizes[split] * recipe.epochs * recipe.passes(stored_attacks)
    return Cost(passes, 1e8, recipe.gpus, READY_MADE_SIZE if _starts_ready_made(plan, recipe) else 1)


def training_job(config: TrainingRequest, cost: Cost) -> Job:
    inputs = {"images": config.images, "validation": config.validation, "init": config.init}
    return Job(
        "train",
        inputs | {"sources": config.fixed, "attacks": config.stored_attacks},
        {"config": config},
        cost,
    )


def _choice(candidates: list[tuple[str, Path, Path]], notes: list[Path]) -> Job:
    """Each candidate is a label, a model and its predictions on validation images."""
    return Job("choose", {"scored": candidates, "notes": notes, "task": TASK}, {"candidates": candidates})


def single(
    plan: Plan, output: str, name: str, recipe: Trained, key: str, split: Split, init: list[Path]
) -> Path:
    """One training run, from the models `init`."""
    study, stored_attacks = plan.study, _streams(plan, recipe, key)
    images, validation = plan.images(split, key), plan.images("validation", key)
    if split != "train" and stored_attacks:
        raise KeyProblem(
            key, f"'{recipe.method}' trains on the defender's images, so it cannot make a source."
        )
    fixed = opponents(plan, recipe, key) if recipe.method in ("frozen-trs", "ensemble-at") else []
    fields = type(recipe).model_fields
    unset = {k: fields[k].get_default(call_default_factory=True) for k in _PLANNING_KEYS if k in fields}
    if isinstance(recipe, recipes.Adversarial):
        unset["norm"] = None if recipe.norm == study.norm else recipe.norm
        if recipe.epsilon_share:
            budget = study.threat.in_norm(recipe.norm, plan.pixels).epsilon
            unset |= {"epsilon": recipe.epsilon_share * budget, "epsilon_share": None}
    if isinstance(recipe, recipes.Custom):
        plan.needs_file("loss", Path(recipe.loss.rpartition(":")[0]))
    if is_own(recipe.architecture) and not init:
        plan.needs_file("architecture", Path(recipe.architecture.rpartition(":")[0]))
    attacks_itself = type(recipe) not in (recipes.Standard, PubDef, recipes.Hardened, recipes.Retrained)
    config = TrainingRequest(
        recipe=recipe.model_copy(update=unset),
        name=name,
        seed=study.seed,
        precision=study.precision,
        epsilon=study.epsilon if attacks_itself else None,
        norm="l2" if attacks_itself and study.norm == "l2" else None,
        flip=study.data.mirrors,
        check_flip=(recipe.augment and not study.data.flip_is_known) or None,
        images=images,
        validation=validation,
        validation_images=study.validation_images,
        init=[plan.with_gradient(model, f"{key}.init") for model in init],
        stored_attacks=stored_attacks,
        fixed={strategy.source: models.source(plan, strategy.source) for strategy in fixed},
    )
    cost = _cost(plan, recipe, len(config.stored_attacks), split)
    return plan.define(output, training_job(config, cost), [*config.init, *config.fixed.values()])


def _training(plan: Plan, output: str, home: str, name: str, recipe: Trained, key: str, split: Split) -> Path:
    plan.images(split, key)
    return single(plan, output, name, recipe, key, split, _starting_models(plan, home, name, recipe, key))


def _judging_cells(plan: Plan, recipe: Trained, key: str, *, everyone: bool) -> list[Cell]:
    """The validation cells on which candidates are compared, and among which the attacker responds."""
    study = plan.study
    default = (recipe.DEFAULT_VALIDATION or recipe.attacks) if isinstance(recipe, PubDef) else ["mpgd"]
    names = list(recipe.validation_attacks or default)
    if isinstance(recipe, PubDef) and recipe.against == "auto":  # A swapped-in source needs its own checks.
        names += [*recipe.attacks, *getattr(recipe, "decoy_attacks", [])]
    public = [name for group in study.groups().values() for name in group]
    sources = recipe.validation_sources or (
        public if everyone else [s.source for s in opponents(plan, recipe, key)]
    )
    for source in sources:
        study.require("sources", source, f"{key}.validation_sources")
    chosen = [study.attack_named(name, f"{key}.validation_attacks") for name in dict.fromkeys(names)]
    cells = []
    for source in dict.fromkeys(sources):
        allowed = [attack for attack in chosen if study.sources[source].allows(attack)]
        # With no attack at all, the choice would go by clean accuracy.
        others = [
            a for a in study.columns if study.runs(source, a) and study.contains(a) and a.attacks_source
        ]
        cells += [attacks.cell(plan, "validation", source, attack) for attack in allowed or others[:1]]
    if not cells:
        raise KeyProblem(
            f"{key}.validation_attacks", "the sources run no attack to compare the candidates under."
        )
    return cells


def _same_as_pubdef(plan: Plan, recipe: Trained) -> Path | None:
    """With no decoys the hardened recipe is PubDef, which the study may train already."""
    if type(recipe) is not recipes.Hardened or recipe.decoy_share:
        return None
    keys = PubDef.model_fields.keys() - {"method", *recipes.SELECTION_KEYS}
    for name, other in plan.study.defenses.items():
        if type(other) is not PubDef or other.choices or other.rounds or other.against == "auto":
            continue
        if all(getattr(other, key) == getattr(recipe, key) for key in keys):
            return models.defense(plan, name)
    return None


def _tuned(plan: Plan, output: str, home: str, name: str, recipe: Trained, key: str, split: Split) -> Path:
    choices = recipe.choices
    combinations: list[dict[str, Any]] = [
        dict(zip(choices, values, strict=True)) for values in product(*choices.values())
    ]
    if len(combinations) == 1:
        return _training(plan, output, home, name, recipe.updated(combinations[0] | {"tune": {}}), key, split)
    cells, candidates = _judging_cells(plan, recipe, key, everyone=False), []
    for values in combinations:
        # Named by its values, so that adding a value trains only the new candidates.
        path = f"{home}/candidate-{digest(values)[:8]}"
        candidate = recipe.updated(values | {"tune": {}})
        # A pool's members and an ablation's variants keep seeds of their own.
        same = _same_as_pubdef(plan, candidate) if key == f"defenses.{name}" else None
        start = f"{path}-parts" if choices.keys() & _start_keys(candidate) else home
        model = same or _training(plan, path, start, name, candidate, key, split)
        scores = attacks.predictions(plan, f"predictions/validation/{path}.zarr", model, "validation", cells)
        candidates.append((", ".join(f"{k}: {v}" for k, v in values.items()), model, scores))
    return plan.define(output, _choice(candidates, []), (model for _, model, _ in candidates))


def _attack_closure(plan: Plan, names: list[str], key: str) -> dict[str, AttackSpec]:
    """These attacks and all that they blend, as they are run on training images."""
    found = {name: attacks.resolve(plan, plan.study.attack_named(name, key), "train") for name in names}
    for attack in list(found.values()):
        found |= _attack_closure(plan, list(attack.of), key)
    return found


def _adapted(
    plan: Plan, output: str, home: str, model: Path, recipe: PubDef, key: str, *, swap: bool
) -> Path:
    """Alternate the attacker's response and training, a bounded number of times, and keep the best model."""
    cells, word = _judging_cells(plan, recipe, key, everyone=True), "swap" if swap else "round"
    known = _attack_closure(plan, list(dict.fromkeys(cell.attack for cell in cells)), key)
    sources = {cell.source: models.source(plan, cell.source) for cell in cells}
    template = attacks.request_for(plan, "train", "", next(iter(known.values())), recipe.copies)
    dearest = max(expected_passes(attack) for attack in known.values())
    generating = Cost(plan.dataset.sizes["train"] * template.copies * dearest, 0, 1)
    epochs = recipe.epochs if swap else recipe.round_epochs or max(1, recipe.epochs // 4)
    training = _cost(plan, recipe.updated({"epochs": epochs}), 5)
    candidates: list[tuple[str, Path, Path]] = []
    responses, images = [], plan.images("train")
    # One more round or swap leaves the earlier ones as they are.
    uncounted = recipe.model_copy(update={"rounds": 0, "swaps": 1})
    for number in range((recipe.swaps if swap else recipe.rounds) + 1):
        path = f"{home}/{word}-{number}"
        if number:
            inputs = {"model": model, "predictions": candidates[-1][2], "sources": sources, "images": images}
            settings = {"swap": swap, "recipe": uncounted, "models": sources, "attacks": known}
            settings |= {"template": template, "first": number == 1}
            responses.append(plan.define(f"{path}-response", Job("respond", inputs, settings, generating)))
            answer = Job(
                "retrain", {"model": model, "response": responses[-1], "images": images}, {}, training
            )
            model = plan.define(path, answer, [model])
        scores = attacks.predictions(plan, f"predictions/validation/{path}.zarr", model, "validation", cells)
        candidates.append((f"{word} {number}", model, scores))
    return plan.define(output, _choice(candidates, responses), [model])


def home_of(output: str) -> str:
    """Where the models lie that `output` is made from."""
    return f"{output}-parts" if output.startswith("parts/") else f"parts/{output}"


def trained(plan: Plan, output: str, name: str, recipe: Trained, key: str, split: Split = "train") -> Path:
    """Define `output`, and the models that it is made from. `key` is its place in the study, for messages."""
    if Path(output) in plan.jobs:
        return Path(output)
    home = home_of(output)
    if not isinstance(recipe, PubDef) or not (recipe.against == "auto" or recipe.rounds):
        return _tuned(plan, output, home, name, recipe, key, split)
    model = _tuned(plan, f"{home}/start", home, name, recipe, key, split)
    if recipe.against == "auto":
        swapped = f"{home}/swapped" if recipe.rounds else output
        model = _adapted(plan, swapped, home, model, recipe, key, swap=True)
    return _adapted(plan, output, home, model, recipe, key, swap=False) if recipe.rounds else model
