"""The job of one training run, and the attacks that it trains on."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from pubdef.inputs.data.settings import Split
from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan import attacks
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import Plan
from pubdef.study import defenses as recipes
from pubdef.study.defenses import PubDef, Strategy, Trained
from pubdef.study.requests import TrainingRequest
from pubdef_core.defenses.settings import StoredAttack
from pubdef_core.models.architectures.table import is_own
from pubdef_core.validation import KeyProblem

_PLANNING_KEYS = ("against", *recipes.SELECTION_KEYS)
"""The keys of a recipe that shape the jobs around a training run, and not the run itself."""
_NEED_NO_BUDGET = (recipes.Standard, PubDef, recipes.Hardened, recipes.Retrained)
"""The recipes that run no attack while they train. Their subclasses may."""
READY_MADE_SIZE = 20
"""A guess at a public backbone's `Cost.network_size`, by which its fine-tuning gets several threads."""


def home_of(output: str) -> str:
    """Return the folder for the models that `output` is made from."""
    if output.startswith("parts/"):
        return f"{output}-parts"
    return f"parts/{output}"


def opponents(plan: Plan, recipe: Trained, key: str) -> list[Strategy]:
    """List what the recipe's `against` names. By default, that is the first source of each group."""
    against = getattr(recipe, "against", None)
    if not isinstance(against, list):
        against = [names[0] for names in plan.study.groups().values()]
    if not against:
        raise KeyProblem(f"{key}.against", "there is no public source to train against.")
    strategies = [Strategy.model_validate(entry) for entry in against]
    for strategy in strategies:
        plan.study.require("sources", strategy.source, f"{key}.against")
    return strategies


def _mix(plan: Plan, recipe: PubDef | recipes.Custom, key: str) -> dict[tuple[str, str], float]:
    """Return the weight of each (source, attack) that a defense trains on."""
    mix: dict[tuple[str, str], float] = defaultdict(float)

    def add(strategy: Strategy, names: list[str], share: float) -> None:
        for name in names:
            mix[strategy.source, name] += strategy.weight * share / len(names)

    for strategy in opponents(plan, recipe, key):
        names = [strategy.attack] if strategy.attack else recipe.attacks
        if isinstance(recipe, recipes.Hardened) and recipe.decoy_share:
            add(strategy, names, 1 - recipe.decoy_share)
            add(strategy, recipe.decoy_attacks, recipe.decoy_share)
        else:
            add(strategy, names, 1.0)
    return mix


def _mixed_attacks(plan: Plan, recipe: PubDef | recipes.Custom, key: str) -> list[StoredAttack]:
    """Define each attack of the mix on the training images, and on the validation images."""
    found = []
    for (source, name), weight in _mix(plan, recipe, key).items():
        attack = plan.study.attack_named(name, f"{key}.attacks")
        store = attacks.store(plan, "train", source, attack, getattr(recipe, "copies", None))
        check = attacks.store(plan, "validation", source, attack)
        found.append(StoredAttack(source=source, attack=attack.name, weight=weight, store=store, check=check))
    return found


def _fixed_examples(plan: Plan, recipe: recipes.Retrained, key: str) -> list[StoredAttack]:
    """Define the recipe's one attack from each source, on an equal share of its examples."""
    attack = plan.study.attack_named(recipe.attack, f"{key}.attack")
    strategies = opponents(plan, recipe, key)
    each = math.ceil(recipe.examples / len(strategies))
    found = []
    for strategy in strategies:
        store = attacks.store(plan, "train", strategy.source, attack, limit=each)
        found.append(StoredAttack(source=strategy.source, attack=attack.name, weight=1, store=store))
    return found


def _stored_attacks(plan: Plan, recipe: Trained, key: str) -> list[StoredAttack]:
    if isinstance(recipe, recipes.Retrained):
        return _fixed_examples(plan, recipe, key)
    if isinstance(recipe, PubDef) or (isinstance(recipe, recipes.Custom) and recipe.against):
        return _mixed_attacks(plan, recipe, key)
    return []


def _as_trained(plan: Plan, recipe: Trained) -> Trained:
    """Return the recipe with only what decides the run, so that equal runs have equal fingerprints."""
    fields = type(recipe).model_fields
    changes: dict[str, Any] = {
        key: fields[key].get_default(call_default_factory=True) for key in _PLANNING_KEYS if key in fields
    }
    if isinstance(recipe, recipes.Adversarial):
        if recipe.norm == plan.study.norm:
            changes["norm"] = None
        if recipe.epsilon_share:
            budget = plan.study.threat.in_norm(recipe.norm, plan.pixels).epsilon
            changes["epsilon"] = recipe.epsilon_share * budget
            changes["epsilon_share"] = None
    return recipe.model_copy(update=changes)


def _starts_ready_made(plan: Plan, recipe: Trained) -> bool:
    start: object = recipe.init
    if isinstance(recipe.init, str):
        start = (plan.study.sources | plan.study.defenses).get(recipe.init)
    return isinstance(start, ModelSpec | recipes.Pretrained)


def training_cost(plan: Plan, recipe: Trained, stored_attacks: int, split: Split = "train") -> Cost:
    return Cost(
        passes=plan.sizes[split] * recipe.epochs * recipe.passes(stored_attacks),
        disk=1e8,
        devices=recipe.gpus,
        network_size=READY_MADE_SIZE if _starts_ready_made(plan, recipe) else 1,
    )


def training_job(config: TrainingRequest, cost: Cost) -> Job:
    inputs = {
        "images": config.images,
        "validation": config.validation,
        "init": config.init,
        "sources": config.fixed,
        "attacks": config.stored_attacks,
    }
    return Job("train", inputs, {"config": config}, cost)


def define_training(
    plan: Plan, output: str, name: str, recipe: Trained, key: str, split: Split, init: list[Path]
) -> Path:
    """Define one training run, which starts from the models `init`. Its `name` seeds it."""
    study = plan.study
    stored_attacks = _stored_attacks(plan, recipe, key)
    images = plan.images(split, key)
    validation = plan.images("validation", key)
    if split != "train" and stored_attacks:
        problem = f"'{recipe.method}' trains on the defender's images, so it cannot make a source."
        raise KeyProblem(key, problem)
    fixed = []
    if recipe.method in ("frozen-trs", "ensemble-at"):
        fixed = opponents(plan, recipe, key)
    if isinstance(recipe, recipes.Custom):
        plan.needs_function("loss", recipe.loss)
    if is_own(recipe.architecture) and not init:
        plan.needs_function("architecture", recipe.architecture)
    budget: dict[str, Any] = {}
    if type(recipe) not in _NEED_NO_BUDGET:
        budget["epsilon"] = study.epsilon
        if study.norm == "l2":
            budget["norm"] = "l2"

    config = TrainingRequest(
        recipe=_as_trained(plan, recipe),
        name=name,
        seed=study.seed,
        precision=study.precision,
        flip=study.data.mirrors,
        check_flip=(recipe.augment and not study.data.flip_is_known) or None,
        images=images,
        validation=validation,
        validation_images=study.validation_images,
        init=[plan.with_gradient(model, f"{key}.init") for model in init],
        stored_attacks=stored_attacks,
        fixed={strategy.source: plan.source(strategy.source) for strategy in fixed},
        **budget,
    )
    cost = training_cost(plan, recipe, len(stored_attacks), split)
    return plan.define(output, training_job(config, cost), [*config.init, *config.fixed.values()])
