"""An attack's settings: a name such as `mpgd-decoy-random`, or a method and options. It imports no torch."""

import re
from importlib.util import find_spec
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, JsonValue, model_validator

from pubdef_core.attacks.methods import (
    COMPOSITIONS,
    FEATURE_ATTACKS,
    LABEL_FREE,
    METHODS,
    OTHERS,
    PAPER_ATTACKS,
    PATH_POINTS,
    PRUNED_VARIANTS,
)
from pubdef_core.errors import PubDefError, suggest
from pubdef_core.models.settings import Serving
from pubdef_core.settings import Count, Function, Name, NonNegative, Number, Positive, Section, Share, Text
from pubdef_core.threats import THREATS, UNBOUNDED, Linf, ThreatModel
from pubdef_core.validation import KeyProblem

AUTOATTACK_PASSES = 1800
"""AutoAttack spends about 3,600 on an image that resists it, and 100 on one that does not."""
LabelRule = Literal["runner-up", "random", "least-likely"]
_RULE = "|".join(get_args(LabelRule))


def _blend_options(base: str, suffix: str) -> dict[str, Any]:
    if suffix == "reversed":
        return {"of": {base: -1}}
    if suffix == "shrunken":
        return {"of": {base: 0.5}}
    return {"of": {base: 1, f"{base}-decoy-runner-up": 1}, "combine": "pixels"}


def expand_name(name: str) -> dict[str, Any]:
    """Return the settings that a name such as `mpgd-decoy-random` stands for."""
    name = name.strip().lower()
    if name in METHODS:
        return {"name": name, "method": name}
    at_depth = re.fullmatch(r"(.+)-depth-(\d+)", name)
    if at_depth and at_depth[1] in FEATURE_ATTACKS:
        return {"name": name, "method": at_depth[1], "depth": int(at_depth[2]) / 100}
    blended = re.fullmatch(r"(.+)-(reversed|shrunken|mixed)", name)
    if blended:
        base = expand_name(blended[1])["name"]
        return {"name": name, "method": "blend"} | _blend_options(base, blended[2])
    aimed = re.fullmatch(rf"(.+)-(decoy|joint|target)-({_RULE})", name)
    if aimed and aimed[1] in METHODS:
        method, aim, rule = aimed.groups()
        if aim == "joint":
            return {"name": name, "method": method, "decoy": rule, "decoy_weight": 0.5}
        return {"name": name, "method": method, aim: rule}
    raise ValueError(f"unknown attack '{name}'. {suggest(name, METHODS)}")


def check_budget(threat: ThreatModel, step_size: float | None, key: str = "") -> None:
    """Raise a `KeyProblem` under `key` if the budget or the step size makes no sense in the threat's norm."""
    name = "epsilon"
    try:
        threat.check()
        name = "step_size"
        threat.check_step(step_size or 0)
    except ValueError as error:
        raise KeyProblem(f"{key}.{name}".strip("."), f"{error}.") from None


def require_autoattack() -> None:
    if not find_spec("pyautoattack"):
        raise PubDefError("AutoAttack needs a package that is missing. Run: pip install 'pubdef[autoattack]'")


class AttackSpec(Section):
    name: Name
    """Its column in the grid."""
    method: str
    """By default, what its name stands for."""
    epsilon: NonNegative | None = None
    """By default the study's. With more, it is no transfer attack."""
    norm: Literal["l2"] | None = None
    steps: Count | None = None
    """By default the study's."""
    step_size: Positive | None = None
    """By default the study's."""
    restarts: Count = 1
    """Each image keeps the run with the highest loss."""

    decoy: LabelRule | None = None
    """Move away from this wrong class, as if it were the label."""
    decoy_weight: Share = 1.0
    """Below 1, the true label's objective makes up the rest."""
    target: LabelRule | None = None
    """Move towards this wrong class."""
    layer: Text | None = None
    """The layer that a feature attack reads."""
    depth: Annotated[Share, Field(gt=0)] | None = None
    """Or the layer nearest to this share of the network. With neither, the model's `layer`, or a quarter."""
    pruning: Annotated[Share, Field(lt=1)] | None = None
    """The share of dense and normalisation weights that each step drops at random."""
    alternate: bool | None = None
    """From an ensemble, ask one member at each step, in turn. That costs one pass, and dilutes no member."""
    samples: Count = 10
    """Draws that each step averages over, of a source that has weight noise or is random by itself."""
    through: Serving | None = None
    """Take the gradient through this serving path, as an attacker who knows of it would."""

    of: dict[Name, Number] = Field(default_factory=dict)
    """For `blend`: other attacks on the same source, and their weights."""
    combine: Literal["sum", "sign", "pixels", "patches"] = "sum"
    """How a blend joins them: by their sum, its sign, or one of them for each pixel or patch."""

    confidence: Annotated[float, Field(ge=0)] = 0.0
    """For `cw`: the margin κ by which the source must be wrong."""
    searches: Count = 9
    """For `cw`: steps of the search for its constant."""

    function: Function | None = None
    """Your own attack, as `FILE.py:FUNCTION`."""
    options: dict[str, JsonValue] | None = None
    """Keyword arguments for that function."""

    sources: Annotated[list[Name], Field(min_length=1)] | None = None
    """Run on these sources only."""
    stage: Count | None = None
    """Run it only if the earlier stages of the search leave a model standing. By default 1."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        """Accept a bare name, and fill in what a mapping's function, method or name implies."""
        if isinstance(value, str):
            return expand_name(value)
        if not isinstance(value, dict):
            return value
        if isinstance(value.get("function"), str):
            return {"name": value["function"].rpartition(":")[2], "method": "function"} | value
        if isinstance(value.get("method"), str):
            named = expand_name(value["method"])
            return named | value | {"method": named["method"]}
        if isinstance(value.get("name"), str):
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
        if bool(self.function) != (self.method == "function") or (self.options and not self.function):
            raise ValueError("an attack of your own takes 'function', perhaps 'options', and no 'method'")
        sets_steps = self.steps or self.step_size or self.restarts > 1
        if self.function and (sets_steps or self.target):
            raise ValueError("a 'function' takes its steps, restarts and targets under 'options'")
        if self.method == "autoattack" and (sets_steps or self.decoy or self.target):
            raise ValueError("'autoattack' sets its own steps, restarts and targets")
        if self.depth and (self.layer or self.method not in FEATURE_ATTACKS):
            raise ValueError("'depth' goes with a feature attack, in the place of 'layer'")
        if self.pruning and not self.on_logits:
            raise ValueError("'pruning' goes with a gradient attack on logits, such as 'rapa'")
        if self.alternate and not self.can_alternate:
            raise ValueError("'alternate' goes with a gradient attack on logits that prunes nothing")
        if self.method != "cw" and (self.confidence or self.searches != 9):
            raise ValueError("'confidence' and 'searches' belong to the method 'cw'")
        return self

    def resolved(self, threat: ThreatModel, steps: int, step_size: float | None = None) -> "AttackSpec":
        """Fill in what is unset from these defaults, and drop what does not shape the perturbation."""
        epsilon = threat.epsilon if self.epsilon is None else self.epsilon
        filled: dict[str, Any] = {"epsilon": epsilon, "norm": threat.norm, "sources": None, "stage": None}
        if type(threat) is Linf:  # The default norm is stored as None.
            filled["norm"] = None
        if self.method == "cw":
            filled |= {"epsilon": None, "steps": self.steps or 10_000, "step_size": self.step_size or 0.01}
        elif self.method in COMPOSITIONS:
            parts = COMPOSITIONS[self.method]
            steps = self.steps or parts.steps or steps
            if parts.steps:
                step_size = parts.step_size(epsilon, steps)
            step_size = self.step_size or step_size or max(0.001, 2.5 * epsilon / steps)
            filled |= {"steps": steps, "step_size": min(step_size, threat.longest_step)}
            if self.pruning is None:
                filled["pruning"] = parts.pruning
        return self.model_copy(update=filled)

    @property
    def threat(self) -> ThreatModel:
        """The threat model of a resolved attack."""
        if self.epsilon is None:
            return UNBOUNDED
        return THREATS[self.norm](self.epsilon)

    @property
    def on_logits(self) -> bool:
        """Whether it is a gradient attack that reads no inner layer."""
        return self.method in COMPOSITIONS and self.method not in FEATURE_ATTACKS

    @property
    def smooths_relus(self) -> bool:
        return self.method in COMPOSITIONS and COMPOSITIONS[self.method].smooths_relus

    @property
    def can_alternate(self) -> bool:
        return self.on_logits and not (self.pruning or COMPOSITIONS[self.method].pruning)

    @property
    def words(self) -> str:
        """A short description, for the report."""
        base = OTHERS.get(self.method) or COMPOSITIONS[self.method].words
        extras = {
            "away from a wrong class": self.decoy,
            "towards a wrong class": self.target,
            "through the serving path": self.through,
            f"at {self.depth or 0:.0%} of its depth": self.depth,
        }
        return " ".join([base, *(words for words, given in extras.items() if given)])

    @property
    def in_paper(self) -> bool:
        is_variant = self.decoy or self.target or self.through or self.pruning
        return self.method in PAPER_ATTACKS and not is_variant

    @property
    def attacks_source(self) -> bool:
        """Whether it aims to fool its own source, so that a failure there is a warning sign."""
        return self.method not in LABEL_FREE and not self.decoy and not self.target

    @property
    def passes(self) -> int:
        """Forward and backward passes for one image. For `cw` an upper bound, and for a `function` 0."""
        if self.method == "cw":
            return (self.steps or 0) * self.searches
        if self.method == "autoattack":
            return AUTOATTACK_PASSES
        if self.method not in COMPOSITIONS:
            return 0
        passes = (self.steps or 0) * COMPOSITIONS[self.method].views * self.restarts
        if self.pruning:
            passes *= PRUNED_VARIANTS
        if self.method == "na":
            passes += PATH_POINTS
        return passes
