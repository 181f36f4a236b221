"""An entry under `attacks`: a name such as `mpgd-decoy-random`, or a mapping with a method and options."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, model_validator

from pubdef_core.errors import suggest
from pubdef_core.study.base import Budget, Count, Name, Number, PixelDistance, Section, Serving, Share, Text


class Composition(NamedTuple):
    """A gradient attack as the names of its parts, which live under `pubdef_core.attacks`."""

    objective: str = "cross-entropy"
    transforms: tuple[str, ...] = ()
    smooth: bool = False
    update: str = "sign"


# fmt: off
COMPOSITIONS = {
    "pgd":             Composition(),
    "mpgd":            Composition(update="momentum"),
    "pregradient":     Composition(update="pregradient"),
    "di":              Composition(transforms=("diverse",)),
    "ti":              Composition(smooth=True),
    "admix":           Composition(transforms=("admix", "scale")),
    "na":              Composition(objective="attribution"),
    "ni-si-ti-dim":    Composition(transforms=("diverse", "scale"), smooth=True, update="nesterov"),
    "ni-admix-ti-dim": Composition(transforms=("admix", "diverse", "scale"), smooth=True, update="nesterov"),
    "apgd-ce":         Composition(update="auto"),
    "apgd-dlr":        Composition(objective="dlr", update="auto"),
    "bsr":             Composition(transforms=("shuffle-rotate",), update="momentum"),
    "mef":             Composition(transforms=("neighbours",), update="half-momentum"),
    "feature":         Composition(objective="feature-distance", update="momentum"),
    "dispersion":      Composition(objective="dispersion", update="momentum"),
}
# fmt: on
PAPER_ATTACKS = tuple(COMPOSITIONS)[:11]
TRANSFORM_COPIES = {"diverse": 1, "admix": 3, "scale": 5, "shuffle-rotate": 20, "neighbours": 20}
METHODS = (*COMPOSITIONS, "noise", "blend", "cw")
LABEL_FREE = ("feature", "dispersion", "noise", "blend")
FEATURE_ATTACKS = ("na", "feature", "dispersion")

LabelRule = Literal["runner-up", "random", "least-likely"]
_RULE = "|".join(get_args(LabelRule))


def expand_name(name: str) -> dict[str, Any]:
    """The settings that a bare name stands for."""
    name = name.strip().lower()
    if name in METHODS:
        return {"name": name, "method": name}
    if match := re.fullmatch(r"(.+)-(reversed|shrunken|mixed)", name):
        base = expand_name(match[1])["name"]
        blend = {"name": name, "method": "blend"}
        if match[2] == "mixed":
            return blend | {"of": {base: 1, f"{base}-decoy-runner-up": 1}, "combine": "pixels"}
        return blend | {"of": {base: -1 if match[2] == "reversed" else 0.5}}
    if (match := re.fullmatch(rf"(.+)-(decoy|joint|target)-({_RULE})", name)) and match[1] in METHODS:
        aimed = {"name": name, "method": match[1], "target" if match[2] == "target" else "decoy": match[3]}
        return aimed | {"decoy_weight": 0.5} if match[2] == "joint" else aimed
    raise ValueError(f"unknown attack '{name}'. {suggest(name, METHODS)}")


class AttackSpec(Section):
    name: Name
    method: str
    epsilon: Budget | None = None
    steps: Count | None = None
    step_size: Annotated[PixelDistance, Field(gt=0)] | None = None
    restarts: Count = 1

    decoy: LabelRule | None = None
    """Move away from this wrong class, as if it were the label."""
    decoy_weight: Share = 1.0
    """Below 1, the true label's objective makes up the rest."""
    target: LabelRule | None = None
    layer: Text | None = None
    samples: Count = 10
    """Draws of a source's weight noise that each step averages over."""
    through: Serving | None = None
    """Take the gradient through this serving path, as an attacker who knows of it would."""

    of: dict[Name, Number] = Field(default_factory=dict)
    """For `blend`: other attacks on the same source, and their weights."""
    combine: Literal["sum", "sign", "pixels", "patches"] = "sum"

    confidence: Annotated[float, Field(ge=0)] = 0.0
    searches: Count = 9

    sources: Annotated[list[Name], Field(min_length=1)] | None = None
    """Run on these sources only."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, str):
            return expand_name(value)
        if isinstance(value, dict) and isinstance(value.get("method"), str):
            named = expand_name(value["method"])
            return named | value | {"method": named["method"]}
        if isinstance(value, dict) and isinstance(value.get("name"), str):
            return expand_name(value["name"]) | value
        return value

    @model_validator(mode="after")
    def _options_fit_method(self) -> Self:
        if self.decoy and self.target:
            raise ValueError("give 'decoy' or 'target', not both")
        if (self.decoy or self.target) and self.method in LABEL_FREE:
            raise ValueError(f"'{self.method}' uses no label, so it takes no 'decoy' or 'target'")
        if self.decoy_weight < 1 and (not self.decoy or self.method in ("cw", "na")):
            raise ValueError("'decoy_weight' needs a 'decoy', and a method other than 'cw' and 'na'")
        if bool(self.of) != (self.method == "blend") or (self.of and not any(self.of.values())):
            raise ValueError("'blend', and no other method, takes 'of': attacks with their non-zero weights")
        if self.through and self.method not in COMPOSITIONS:
            raise ValueError(f"'through' goes with a gradient attack such as 'mpgd', not '{self.method}'")
        if self.method != "cw" and (self.confidence or self.searches != 9):
            raise ValueError("'confidence' and 'searches' belong to the method 'cw'")
        return self

    def resolved(self, epsilon: float, steps: int, step_size: float | None = None) -> "AttackSpec":
        """Fill in what the entry leaves to the study, and drop what does not shape the perturbation."""
        epsilon = epsilon if self.epsilon is None else self.epsilon
        filled: dict[str, Any] = {"epsilon": epsilon, "sources": None}
        if self.method == "cw":
            filled |= {"epsilon": None, "steps": self.steps or 10_000, "step_size": self.step_size or 0.01}
        elif self.method in COMPOSITIONS:
            steps = self.steps or steps
            filled |= {
                "steps": steps,
                "step_size": self.step_size or step_size or max(0.001, 2.5 * epsilon / steps),
            }
        return self.model_copy(update=filled)

    @property
    def in_paper(self) -> bool:
        return self.method in PAPER_ATTACKS and not (self.decoy or self.target or self.through)

    @property
    def attacks_source(self) -> bool:
        """Whether it aims to fool its own source, so that a failure there is a warning sign."""
        return self.method not in LABEL_FREE and not self.decoy and not self.target

    @property
    def passes(self) -> int:
        """Forward and backward passes for one image. For `cw`, which stops early, an upper bound."""
        if self.method == "cw":
            return (self.steps or 0) * self.searches
        if self.method not in COMPOSITIONS:
            return 0
        copies = 1
        for transform in COMPOSITIONS[self.method].transforms:
            copies *= TRANSFORM_COPIES[transform]
        return (self.steps or 0) * copies * self.restarts + (30 if self.method == "na" else 0)


def attack_through(path: Serving, method: str = "mpgd") -> AttackSpec:
    """The entry that adapts `method` to a target's serving path. Equal paths give equal names."""
    resize = "-resize-{}x{}".format(*path.resize) if path.resize else ""
    jpeg = f"-jpeg-{path.jpeg}" if path.jpeg else ""
    return AttackSpec.model_validate({"name": f"{method}{resize}{jpeg}", "method": method, "through": path})
