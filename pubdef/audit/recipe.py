"""The study that audits one model, and hardens it, as the plain data of a study file."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

from pubdef_core.data.layout import is_small

if TYPE_CHECKING:  # It imports torch.
    from pubdef.audit.backbones import Keys, Sources

DEPLOYED, HARDENED = "deployed", "hardened"
STEPS = 10
QUICK_STEPS = 5
VALIDATION_IMAGES = 100
"""They choose nothing in an audit, and only show how training went."""
DEPTHS = (25, 50, 75)
"""In percent, where the label-free attacks read a backbone."""
HARDENING = {
    "method": "pubdef-at",
    "init": DEPLOYED,
    "attacks": ["dim"],
    "decoy_share": 0.1,
    "clean_share": 0.4,
    "epochs": 9,
    "validate_every": 9,
    "batch_size": 32,
    "optimizer": "adamw",
    "learning_rate": 0.0004,
    "freeze_batch_norm": True,
    "ramp": [0.1, 0.6],
    "min_crop_area": 0.6,
}


ROBUST_TRAINING = {
    "method": "adversarial",
    "attack_steps": 1,
    "attacked_share": 0.5,
    "ramp": 0.5,
    "batch_size": 32,
    "optimizer": "adamw",
    "learning_rate": 0.001,
    "warmup": 0.3,
    "freeze_batch_norm": True,
    "shift": 2,
    "min_crop_area": 1.0,
}
ROBUST_BUDGETS = {"small": 0.25, "medium": 0.5, "large": 0.75, "full": 1.0}
"""Shares of the audit's. A small one transfers best to a normal model, and a large one to a hardened one.
Four short trainings give a stronger ensemble than two long ones."""
ROBUST_IMAGES = 3000
"""About how many a robust source sees, in up to `ROBUST_EPOCHS`."""
ROBUST_EPOCHS = 20

LIKELY, FURTHER, HARDENED_SOURCE = 1, 2, 3
"""The stages of the search."""


def default_epsilon(shape: tuple[int, int, int]) -> str:
    return "8/255" if is_small(shape) else "4/255"


def stand_ins(shape: tuple[int, int, int]) -> dict[str, Keys]:
    first, second = ("convnet", "resnet-tiny") if is_small(shape) else ("resnet18", "resnet50")
    return {
        "stand-in-a": {"architecture": first, "train": {"epochs": 20}},
        "stand-in-b": {"architecture": second, "train": {"epochs": 20}},
        "stand-in-robust": {"architecture": first, "group": "linf", "train": {"epochs": 20, "ramp": 0.5}},
    }


def _in_stage(keys: Keys, stage: int) -> Keys:
    return keys if stage == LIKELY else keys | {"stage": stage}


def _ready_made(picked: Sources, trains: bool) -> dict[str, Keys]:
    """The ancestor comes first. Where the weights show none, nothing says which source is the likeliest."""
    sources = {}
    for name, keys in (picked.singles | picked.siblings).items():
        is_likely = name in picked.ancestors or name in picked.siblings or not picked.ancestor
        fitted = keys | {"fit_on": "train"} if trains and "adapt" in keys else keys
        sources[name] = _in_stage(fitted, LIKELY if is_likely else FURTHER)
    return sources


def _fine_tuned(picked: Sources, near: list[str]) -> dict[str, Keys]:
    """Of the default backbones, the first stands for all."""
    names = [
        name for name in near if "adapt" in picked.singles[name] and name not in list(picked.defaults)[1:]
    ]
    changes = {"adapt": "finetune", "fit_on": "train", "stage": FURTHER}
    return {f"{name}-finetuned": picked.singles[name] | changes for name in names}


def _trained_against_attacks(base: str, start: str, opponents: list[str], images: int) -> dict[str, Keys]:
    """What an attacker makes of the source `base`. Anyone can read our recipe for hardening.

    That begins at `start`, which has been fine-tuned as the owner's model has.
    """
    epochs = min(ROBUST_EPOCHS, math.ceil(ROBUST_IMAGES / images))
    sources: dict[str, Keys] = {}
    for size, share in ROBUST_BUDGETS.items():
        own = {"init": base, "epsilon_share": share, "epochs": epochs, "validate_every": epochs}
        sources[f"{base}-robust-{size}"] = {"group": "linf", "stage": FURTHER, "train": ROBUST_TRAINING | own}
    hardening = HARDENING | {"init": start, "against": opponents}
    sources[f"{base}-{HARDENED}"] = {"group": "linf", "stage": HARDENED_SOURCE, "train": hardening}
    return sources


def _attacks(likely: list[str], near: list[str], opponents: list[str]) -> list[Keys]:
    """A model learns to read the label from the attacks of its `opponents`, so decoys come from those."""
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


def audit_study(
    picked: Sources, model: Keys, *, training_images: int = 0, harden: bool = False, scratch: bool = False
) -> dict[str, Any]:
    """The attacker fits and trains its sources on all of the `training_images`.

    On the same splits, the sources are the same with and without hardening. So a model's figure does not
    depend on whether the audit knows that it was hardened.
    """
    trains = training_images > 1
    near = list(picked.ancestors if picked.verified else picked.singles)
    sources = _ready_made(picked, trains)
    likely = [name for name, keys in sources.items() if "stage" not in keys]

    trained = _fine_tuned(picked, near) if trains else {}
    opponents = [*near, *trained]
    # A file may hold a frozen program, and a stand-in comes with a robust one beside it.
    bases = [name for name in near if trains and not picked.singles[name].keys() & {"file", "train"}]
    for base in bases if picked.verified else bases[:1]:
        start = f"{base}-finetuned" if f"{base}-finetuned" in trained else base
        trained |= _trained_against_attacks(base, start, opponents, training_images)

    ancestor: str | Literal[False] | None = "ancestor" if picked.ancestor else False if scratch else None
    study: dict[str, Any] = {
        "search": "race",
        "escalate": True,
        "steps": STEPS,
        "sources": sources | trained,
        "attacks": _attacks(likely, near, opponents),
        "defenses": {DEPLOYED: {"method": "pretrained", "model": model}},
    }
    if ancestor is not None:
        study["defenses"][DEPLOYED]["ancestor"] = ancestor
    if trains:
        study["training_attacks"] = {"copies": 1, "steps": 5}
        study["validation_images"] = VALIDATION_IMAGES
    if harden:
        study["defenses"][HARDENED] = HARDENING | {"against": opponents}
        study["twins"] = [HARDENED]
    return study | {key: said for key, said in (("doubts", picked.doubts), ("notes", picked.notes)) if said}


def without_twin(study: dict[str, Any]) -> dict[str, Any]:
    """The source that is hardened by our recipe is the twin of any model that was."""
    gone = {name for name, keys in study["sources"].items() if keys and keys.get("stage") == HARDENED_SOURCE}
    sources = {name: keys for name, keys in study["sources"].items() if name not in gone}
    return study | {"sources": sources}
