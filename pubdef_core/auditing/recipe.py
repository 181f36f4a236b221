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
    "attacks": ["dim"],
    "decoy_share": 0.1,
    "clean_share": 0.4,
    "epochs": 9,
    "validate_every": 9,
    "batch_size": 32,
    "optimizer": "adamw",
    "learning_rate": 0.0004,
    "freeze_batch_norm": True,
    "cutmix": False,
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


def audit_study(
    choice: Choice, model: Keys, *, trains: bool, harden: bool = False, scratch: bool = False
) -> dict[str, Any]:
    """Where the data `trains`, heads are fitted on the training images, and hardening trains against those
    sources. The outsiders are fitted on the public images, and judge a model that has never met them."""
    singles = ({"ancestor": choice.ancestor} if choice.ancestor else {}) | choice.others
    near = ["ancestor"] if choice.ancestor else list(singles)
    sources, opponents, closest = dict(singles), list(near), singles[near[0]]
    sources |= {
        name: _fitted(keys, "head", "train") for name, keys in singles.items() if trains and "adapt" in keys
    }
    if len(members := [name for name, keys in singles.items() if "train" not in keys]) > 1:
        sources["ensemble"] = {"ensemble": members}
    if trains and "adapt" in closest:
        sources["outsider-finetuned"] = _fitted(closest, "finetune", "public")
        if harden:
            opponents.append(tuned := f"{near[0]}-finetuned")
            sources |= {
                "outsider": _fitted(closest, "head", "public"),
                tuned: _fitted(closest, "finetune", "train"),
            }
    close = [name for name in sources if name in opponents or name.startswith("outsider")]
    ancestor: str | Literal[False] | None = "ancestor" if choice.ancestor else False if scratch else None
    study: dict[str, Any] = {
        "search": "race",
        "steps": STEPS,
        "sources": sources,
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
