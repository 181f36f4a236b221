"""The study that audits one model, and hardens it, as the plain data of a study file."""

from itertools import combinations
from typing import Any, Literal

from pubdef_core.auditing.backbones import Keys, Sources
from pubdef_core.data.layout import is_small

DEPLOYED, HARDENED = "deployed", "hardened"
STEPS = 10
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


def default_epsilon(shape: tuple[int, int, int]) -> str:
    return "8/255" if is_small(shape) else "4/255"


def stand_ins(shape: tuple[int, int, int]) -> dict[str, Keys]:
    first, second = ("convnet", "resnet-tiny") if is_small(shape) else ("resnet18", "resnet50")
    return {
        "stand-in-a": {"architecture": first, "train": {"epochs": 20}},
        "stand-in-b": {"architecture": second, "train": {"epochs": 20}},
        "stand-in-robust": {"architecture": first, "group": "linf", "train": {"epochs": 20, "ramp": 0.5}},
    }


def _fitted(keys: Keys, adapt: str, split: str) -> Keys:
    return keys | {"adapt": adapt, "fit_on": split}


def _ensembles(picked: Sources) -> dict[str, list[str]]:
    """One more source adds ensembles and changes none, so it cannot raise the worst case."""
    singles = [name for name, keys in picked.singles.items() if "train" not in keys]
    usual = [name for name in singles if name in picked.defaults or (name == "ancestor" and picked.verified)]
    further = sorted(set(singles) - set(usual))
    found = {"ensemble": usual} | {f"ensemble-{name}": [*usual, name] for name in further}
    found |= {f"ensemble-{a[:35]}+{b[:35]}": [a, b] for a, b in combinations(further, 2)}
    return {name: members for name, members in found.items() if len(members) > 1}


def audit_study(
    picked: Sources, model: Keys, *, trains: bool, harden: bool = False, scratch: bool = False
) -> dict[str, Any]:
    """Where the data `trains`, heads are fitted on the training images, and hardening trains against those
    sources. The outsiders are fitted on the public images, and judge a model that has never met them.

    The sources are the same with and without hardening, and so is each model's figure.
    """
    near = ["ancestor"] if picked.verified else list(picked.singles)
    sources = {
        name: _fitted(keys, "head", "train") if trains and "adapt" in keys else keys
        for name, keys in (picked.singles | picked.siblings).items()
    }
    sources |= {name: {"ensemble": members} for name, members in _ensembles(picked).items()}
    opponents, outsiders = list(near), []
    for name in near:
        if trains and "adapt" in (keys := picked.singles[name]) and name not in list(picked.defaults)[1:]:
            outsider = "outsider" if name == "ancestor" else f"outsider-{name}"
            opponents.append(f"{name}-finetuned")
            outsiders += [outsider, f"{outsider}-finetuned"]
            sources[f"{name}-finetuned"] = _fitted(keys, "finetune", "train")
            sources[outsider] = _fitted(keys, "head", "public")
            sources[f"{outsider}-finetuned"] = _fitted(keys, "finetune", "public")
    ancestor: str | Literal[False] | None = "ancestor" if picked.ancestor else False if scratch else None
    study: dict[str, Any] = {
        "search": "race",
        "escalate": True,
        "steps": STEPS,
        "sources": sources,
        "attacks": [
            "mpgd",
            "dim",
            {"name": "mpgd-decoy-runner-up", "sources": [*opponents, *outsiders]},
            *({"name": f"cosine-depth-{depth}", "sources": near} for depth in DEPTHS),
            {"name": "noise", "sources": near[:1]},
        ],
        "defenses": {DEPLOYED: {"method": "pretrained", "model": model}},
    }
    study["defenses"][DEPLOYED] |= {} if ancestor is None else {"ancestor": ancestor}
    if harden:
        study["defenses"][HARDENED] = HARDENING | {"against": opponents}
        study |= {"training_attacks": {"copies": 1, "steps": 5}, "twins": [HARDENED]}
    return study | {key: said for key, said in (("doubts", picked.doubts), ("notes", picked.notes)) if said}
