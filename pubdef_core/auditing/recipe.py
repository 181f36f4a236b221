"""The study that audits one model, and hardens it, as the plain data of a study file."""

from typing import Any, Literal

from pubdef_core.auditing.backbones import Choice, Keys
from pubdef_core.data.layout import is_small

DEPLOYED, HARDENED = "deployed", "hardened"
STEPS = 10
DEPTHS = (25, 50, 75)
"""In percent, where the label-free attacks read a backbone."""
HARDENING = {
    "method": "pubdef-hardened",
    "init": DEPLOYED,
    "decoy_share": 0.35,
    "epochs": 6,
    "batch_size": 32,
    "optimizer": "adamw",
    "learning_rate": 0.0003,
    "cutmix": False,
    "min_crop_area": 0.5,
}


def default_epsilon(shape: tuple[int, int, int]) -> str:
    return "8/255" if is_small(shape) else "4/255"


def stand_ins(shape: tuple[int, int, int]) -> dict[str, Keys]:
    first, second = ("convnet", "resnet-tiny") if is_small(shape) else ("resnet18", "resnet50")
    return {
        "stand-in-a": {"architecture": first, "train": {"epochs": 20}},
        "stand-in-b": {"architecture": second, "train": {"epochs": 20}},
        "stand-in-robust": {"architecture": first, "group": "linf", "train": {"epochs": 20, "ramp": 0.5}},
    }


def _fitted(name: str, keys: Keys, split: str) -> dict[str, Keys]:
    """A backbone with a head, and fine-tuned."""
    if "adapt" not in keys:
        return {name: keys} if split == "train" else {}
    keys = keys | {"fit_on": split}
    return {name: keys, f"{name}-finetuned": keys | {"adapt": "finetune"}}


def audit_study(
    choice: Choice, model: Keys, *, trains: bool, harden: bool = False, scratch: bool = False
) -> dict[str, Any]:
    """Where the data `trains`, the audit's attackers fit on the training images, and hardening trains against
    them. It is then judged by others too, which fit on the public images."""
    singles = ({"ancestor": choice.ancestor} if choice.ancestor else {}) | choice.others
    near = ["ancestor"] if choice.ancestor else list(singles)
    sources = {
        name: keys | {"fit_on": "train"} if trains and "adapt" in keys else keys
        for name, keys in singles.items()
    }
    if choice.ancestor and trains:
        sources = _fitted("ancestor", choice.ancestor, "train") | sources
    opponents = [name for name in sources if name.removesuffix("-finetuned") in near]
    if len(members := [name for name, keys in singles.items() if "train" not in keys]) > 1:
        sources["ensemble"] = {"ensemble": members}
    judges = _fitted("judge", singles[near[0]], "public") if harden else {}
    close = [*opponents, *judges]
    ancestor: str | Literal[False] | None = "ancestor" if choice.ancestor else False if scratch else None
    study: dict[str, Any] = {
        "search": "race",
        "steps": STEPS,
        "sources": sources | judges,
        "attacks": [
            "mpgd",
            "dim",
            {"name": "mpgd-decoy-runner-up", "sources": close},
            *({"name": f"cosine-depth-{depth}", "sources": near} for depth in DEPTHS),
            {"name": "noise", "sources": near[:1]},
        ],
        "defenses": {DEPLOYED: {"method": "pretrained", "model": model}},
    }
    study["defenses"][DEPLOYED] |= {} if ancestor is None else {"ancestor": ancestor}
    if harden:
        study["defenses"][HARDENED] = HARDENING | {"against": opponents}
        study |= {"training_attacks": {"copies": 1, "steps": 5}, "twins": [HARDENED]}
    return study | ({"notes": choice.notes} if choice.notes else {})
