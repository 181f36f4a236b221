"""The study that audits one model, and hardens it, as the plain data of a study file."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pubdef_core.data.layout import is_small

if TYPE_CHECKING:  # It imports torch.
    from pubdef.audit.backbones import Keys, Sources

DEPLOYED = "deployed"
HARDENED = "hardened"
STEPS = 10
QUICK_STEPS = 5
VALIDATION_IMAGES = 100
"""They choose nothing in an audit, and only show how training went."""
DEPTHS = (25, 50, 75)
"""In percent, where the label-free attacks read a backbone."""
ONE_STEP_TRAINING = {
    "method": "adversarial",
    "attack_steps": 1,
    "attacked_share": 0.5,
    "batch_size": 32,
    "optimizer": "adamw",
    "freeze_batch_norm": True,
    "shift": 2,
    "min_crop_area": 1.0,
}
HARDENING = ONE_STEP_TRAINING | {
    "smooth_relus": True,
    "teacher_share": 0.6,
    "balanced": True,
    "learning_rate": 0.0005,
    "warmup": 0.1,
    "ramp": 0.3,
}
HARDENING_IMAGES = 6000
"""About how many a model sees while it is hardened."""
ALTERNATIVES = {"hardened-light": 0.2, "hardened-strong": 1.0}
"""Each goes on from the hardened model with this share of its batches attacked."""
ALTERNATIVE_TRAINING = HARDENING | {"init": HARDENED, "learning_rate": 0.0002, "ramp": 0.0}
ALTERNATIVE_IMAGES = 1500

ROBUST_TRAINING = ONE_STEP_TRAINING | {"learning_rate": 0.001, "warmup": 0.3, "ramp": 0.5}
ROBUST_BUDGETS = {"small": 0.25, "medium": 0.5, "large": 0.75, "full": 1.0}
"""Shares of the audit's. A small one transfers best to a normal model, and a large one to a hardened one.
Four short trainings give a stronger ensemble than two long ones."""
ROBUST_IMAGES = 3000
"""About how many a robust source sees."""
MOST_EPOCHS = 20
TWINS = ("", "-2", "-3")
"""Endings for the names of the sources that are hardened by our recipe, each from a seed of its own."""

# The stages of the search.
LIKELY = 1
FURTHER = 2
HARDENED_SOURCE = 3


def default_epsilon(shape: tuple[int, int, int]) -> str:
    return "8/255" if is_small(shape) else "4/255"


def substitutes(shape: tuple[int, int, int]) -> dict[str, Keys]:
    """Sources to train from scratch where no public backbone can be had. Stored results have these names."""
    first, second = ("convnet", "resnet-tiny") if is_small(shape) else ("resnet18", "resnet50")
    return {
        "stand-in-a": {"architecture": first, "train": {"epochs": 20}},
        "stand-in-b": {"architecture": second, "train": {"epochs": 20}},
        "stand-in-robust": {"architecture": first, "group": "linf", "train": {"epochs": 20, "ramp": 0.5}},
    }


def _in_stage(keys: Keys, stage: int) -> Keys:
    if stage == LIKELY:
        return keys
    return keys | {"stage": stage}


def _ready_made(picked: Sources, trains: bool) -> dict[str, Keys]:
    """The ancestor comes first. Where the weights show none, nothing says which source is the likeliest."""
    sources = {}
    for name, keys in (picked.singles | picked.siblings).items():
        is_likely = name in picked.ancestors or name in picked.siblings or not picked.ancestor
        if trains and "adapt" in keys:
            keys = keys | {"fit_on": "train"}
        sources[name] = _in_stage(keys, LIKELY if is_likely else FURTHER)
    return sources


def _fine_tuned(picked: Sources, near: list[str]) -> dict[str, Keys]:
    """The `near` backbones, fine-tuned on the task. Of the default ones only the first is, to save time."""
    names = [
        name for name in near if "adapt" in picked.singles[name] and name not in list(picked.defaults)[1:]
    ]
    changes = {"adapt": "finetune", "fit_on": "train", "stage": FURTHER}
    return {f"{name}-finetuned": picked.singles[name] | changes for name in names}


def _length(seen: int, images: int) -> Keys:
    """The keys of a training that sees about so many images, and keeps its last weights."""
    epochs = min(MOST_EPOCHS, math.ceil(seen / images))
    return {"epochs": epochs, "validate_every": epochs}


def hardening(start: str, images: int) -> Keys:
    """The default recipe, from the model `start` and for so many training images."""
    return HARDENING | {"init": start} | _length(HARDENING_IMAGES, images)


def hardened_defenses(images: int) -> dict[str, Keys]:
    """The hardened model and its alternatives."""
    defenses = {HARDENED: hardening(DEPLOYED, images)}
    for name, share in ALTERNATIVES.items():
        defenses[name] = (
            ALTERNATIVE_TRAINING | {"attacked_share": share} | _length(ALTERNATIVE_IMAGES, images)
        )
    return defenses


def _trained_against_attacks(base: str, start: str, images: int) -> dict[str, Keys]:
    """The sources that an attacker trains from the source `base`, on all labelled images but the test ones.

    Anyone can read our recipe for hardening. That begins at `start`, which is fine-tuned like the owner's.
    """
    recipes = {}
    for size, share in ROBUST_BUDGETS.items():
        own = {"init": base, "epsilon_share": share} | _length(ROBUST_IMAGES, images)
        recipes[f"{base}-robust-{size}"] = (FURTHER, ROBUST_TRAINING | own)
    for suffix in TWINS:
        recipes[f"{base}-{HARDENED}{suffix}"] = (HARDENED_SOURCE, hardening(start, images))
    return {
        name: {"group": "linf", "stage": stage, "train": recipe | {"with_validation": True}}
        for name, (stage, recipe) in recipes.items()
    }


def _attacks(likely: list[str], near: list[str], opponents: list[str]) -> list[Keys]:
    """PubDef learns to read the label from the attacks of its `opponents`, so decoys come from those."""
    later: list[Keys] = [
        {"name": "mpgd"},
        {"name": "bilinear-dim", "steps": STEPS},
        {"name": "smooth-relu", "steps": STEPS},
        {"name": "mpgd-decoy-runner-up", "sources": opponents},
        *({"name": f"cosine-depth-{depth}", "sources": near} for depth in DEPTHS),
        {"name": "noise", "sources": near[:1]},
    ]
    first = {"name": "quick", "method": "bilinear-dim", "steps": QUICK_STEPS, "sources": likely}
    return [first, *(_in_stage(attack, FURTHER) for attack in later)]


def _trained_sources(picked: Sources, near: list[str], images: int) -> dict[str, Keys]:
    """Everything that the attacker trains from the `near` backbones."""
    trained = _fine_tuned(picked, near)
    # A file may hold a frozen program, and a substitute comes with a robust one beside it.
    bases = [name for name in near if not picked.singles[name].keys() & {"file", "train"}]
    if not picked.verified:
        bases = bases[:1]
    for base in bases:
        start = f"{base}-finetuned"
        if start not in trained:
            start = base
        trained |= _trained_against_attacks(base, start, images)
    return trained


def audit_study(
    picked: Sources, model: Keys, *, training_images: int = 0, harden: bool = False, scratch: bool = False
) -> dict[str, Any]:
    """The keys of the study that audits `model`. Its attacker trains on all of the `training_images`.

    On the same splits, the sources are the same with and without hardening. So a model's figure does not
    depend on whether the audit knows that it was hardened.
    """
    trains = training_images > 1
    near = list(picked.ancestors if picked.verified else picked.singles)
    sources = _ready_made(picked, trains)
    likely = [name for name, keys in sources.items() if "stage" not in keys]

    opponents = list(near)
    if trains:
        opponents += _fine_tuned(picked, near)
        sources |= _trained_sources(picked, near, training_images)

    deployed: Keys = {"method": "pretrained", "model": model}
    if picked.ancestor:
        deployed["ancestor"] = "ancestor"
    elif scratch:
        deployed["ancestor"] = False
    study: dict[str, Any] = {
        "search": "race",
        "escalate": True,
        "steps": STEPS,
        "sources": sources,
        "attacks": _attacks(likely, near, opponents),
        "defenses": {DEPLOYED: deployed},
    }
    if trains:
        study["validation_images"] = VALIDATION_IMAGES
    if harden:
        study["defenses"] |= hardened_defenses(training_images)
        study["twins"] = [HARDENED]
    if picked.doubts:
        study["doubts"] = picked.doubts
    if picked.notes:
        study["notes"] = picked.notes
    return study


def without_twin(study: dict[str, Any]) -> dict[str, Any]:
    """Leave out the sources that are hardened by our recipe, since each is a twin of the hardened model."""
    gone = {name for name, keys in study["sources"].items() if keys and keys.get("stage") == HARDENED_SOURCE}
    sources = {name: keys for name, keys in study["sources"].items() if name not in gone}
    return study | {"sources": sources}
