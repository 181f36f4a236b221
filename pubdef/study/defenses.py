"""An entry under `defenses`: a `method` and that method's keys."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Discriminator, Field, JsonValue, SerializeAsAny, Tag, model_validator

from pubdef.inputs.models.architectures import TrainedArchitecture
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.defenses import settings as core
from pubdef_core.errors import suggest
from pubdef_core.settings import Count, Function, Name, NonNegative, Positive, Section, Share, Whole
from pubdef_core.validation import KeyProblem, validate


def _kind_of_init(value: Any) -> str:
    return "(model)" if isinstance(value, dict | ModelSpec) else "(name)"


Init = Annotated[
    Annotated[Name, Tag("(name)")] | Annotated[ModelSpec, Tag("(model)")], Discriminator(_kind_of_init)
]
SELECTION_KEYS = (
    "tune",
    "validation_attacks",
    "validation_sources",
    "swaps",
    "swap_threshold",
    "rounds",
    "round_epochs",
    "response_share",
)
"""They say how candidates are compared and what follows, so they cannot differ between candidates."""


class Training(core.Training):
    """What is trained, and how. A study's `training` section sets these keys for every defense."""

    architecture: TrainedArchitecture = "resnet18"
    """A built-in network, `timm/NAME`, or your own as `FILE.py:NAME`."""
    mean: Share | None = None
    """A fresh `architecture` subtracts this from its [0, 1] pixels. By default 0.45."""
    std: Positive | None = None
    """Then it divides them by this. By default 0.25."""
    init: Init | None = None
    """Fine-tune this source, defense or model, in place of a fresh `architecture`."""
    gpus: Count = 1
    """Devices that the job spans, on one node."""

    @property
    def rate(self) -> float:
        """The learning rate. Fine-tuning takes a tenth of the usual default."""
        if self.init and not self.learning_rate:
            return super().rate / 10
        return super().rate


class Trained(Training):
    method: str
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Train a candidate for each combination of these values, and keep the best on validation data."""
    validation_attacks: list[Name] | None = None
    """The attacks that candidates are compared under. By default `mpgd`, or those that PubDef trains on."""
    validation_sources: list[Name] | None = None
    """Their sources. By default those of `against`, or the first of each group."""

    def passes(self, stored_attacks: int) -> float:
        """What one image costs in one epoch, in forward and backward passes."""
        return 1

    @property
    def choices(self) -> dict[str, list[Any]]:
        """The values to try for each key: those of `tune`, and those that the method tunes by default."""
        return self.tune

    @model_validator(mode="after")
    def _tuned_values_are_valid(self) -> Self:
        for key, values in self.tune.items():
            if key not in type(self).model_fields:
                raise KeyProblem("tune", f"unknown key '{key}'. {suggest(key, type(self).model_fields)}")
            if key in ("method", *SELECTION_KEYS) or (key == "against" and "auto" in values):
                raise KeyProblem(f"tune.{key}", "this cannot be tuned. Make a defense for each value.")
            try:
                for value in values:
                    self.updated({key: value, "tune": {}})
            except KeyProblem as error:
                raise KeyProblem(f"tune.{error.key or key}", error.problem) from None
        return self

    def updated(self, changes: dict[str, Any]) -> Self:
        """Return a validated copy with these keys changed."""
        return validate(type(self), self.settings() | changes)


class Standard(Trained):
    method: Literal["standard", "undefended", "corruption"]


class Adversarial(core.Adversarial, Trained):
    def passes(self, stored_attacks: int) -> float:
        passes = self.attack_steps * (self.attacked_share or 1) + 1
        if self.clean_share > 0:
            passes += 1
        if self.teacher_share:
            passes += 1 / 3  # The teacher only runs forward.
        return passes

    @model_validator(mode="after")
    def _has_a_teacher(self) -> Self:
        if self.teacher_share and not (self.init or "init" in self.tune):
            raise ValueError("'teacher_share' needs 'init', the trained model that teaches")
        return self


class Strategy(Section):
    """An attacker's pure strategy. It may be typed as `source` or as `source/attack`."""

    source: Name
    attack: Name | None = None
    weight: Positive = 1.0

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, str | int):
            return dict(zip(("source", "attack"), str(value).split("/", 1), strict=False))
        return value


def _kind_of_against(value: Any) -> str:
    return "(word)" if value == "auto" else "(list)"


Against = Annotated[
    Annotated[Literal["auto"], Tag("(word)")] | Annotated[list[Strategy], Field(min_length=1), Tag("(list)")],
    Discriminator(_kind_of_against),
]


class PubDef(core.PubDef, Trained):
    method: Literal["pubdef"]
    against: Against | None = None
    """Each is `source`, `source/attack` or `{source, attack, weight}`. By default the first source of each
    group. `auto` starts there, and swaps."""
    attacks: Annotated[list[Name], Field(min_length=1)] = Field(default_factory=lambda: ["pgd"])
    """For each entry of `against` that names no attack."""
    swaps: Count = 1
    """The most that `auto` makes."""
    swap_threshold: NonNegative = 5.0
    """Points by which a source must do more harm to be swapped in."""
    rounds: Whole = 0
    """Rounds of the complex game: add the attacker's best response to the mix, and train on."""
    round_epochs: Count | None = None
    """By default a quarter of `epochs`."""
    response_share: Annotated[Share, Field(gt=0, lt=1)] = 0.25
    """The share of the mix that a response takes."""

    DEFAULT_VALIDATION: ClassVar[list[str] | None] = None

    def passes(self, stored_attacks: int) -> float:
        if self.loss == "sampled":
            return 1
        if self.loss == "random":
            return 2
        return stored_attacks + 1

    @property
    def choices(self) -> dict[str, list[Any]]:
        if self.loss.startswith("dynamic") and self.ema is None:
            return {"ema": [0.1, 0.99]} | self.tune
        return self.tune


class Hardened(PubDef):
    method: Literal["pubdef-hardened"]  # type: ignore[assignment]
    decoy_attacks: Annotated[list[Name], Field(min_length=1)] = Field(
        default_factory=lambda: ["pgd-decoy-runner-up"]
    )
    """Made from the same sources as `attacks`."""
    decoy_share: Annotated[Share, Field(lt=1)] | None = None
    """Their share of the mix. By default it is tuned over 0, 0.25, 0.35 and 0.5."""

    DEFAULT_VALIDATION = ["mpgd", "mpgd-decoy-runner-up", "mpgd-mixed"]  # noqa: RUF012

    @property
    def choices(self) -> dict[str, list[Any]]:
        if self.decoy_share is None:
            return {"decoy_share": [0, 0.25, 0.35, 0.5]} | super().choices
        return super().choices


class PubDefAdversarial(core.PubDefAdversarial, Hardened):
    method: Literal["pubdef-at"]  # type: ignore[assignment]
    decoy_share: Annotated[Share, Field(lt=1)] | None = 0.0
    """It is not tuned, since the white-box step already keeps the label from leaking."""

    def passes(self, stored_attacks: int) -> float:
        return 2 + self.attack_steps


class Custom(Trained):
    method: Literal["custom"]
    loss: Function
    """Your own loss on a batch, as `FILE.py:FUNCTION`."""
    options: dict[str, JsonValue] | None = None
    """Keyword arguments for that function."""
    against: Annotated[list[Strategy], Field(min_length=1)] | None = None
    """Sources whose stored attacks the function gets, as `attacked`."""
    attacks: Annotated[list[Name], Field(min_length=1)] = Field(default_factory=lambda: ["pgd"])
    """The attacks that are stored from each of them."""

    def passes(self, stored_attacks: int) -> float:
        return 2 if stored_attacks else 1

    @model_validator(mode="after")
    def _one_set_of_labels(self) -> Self:
        if self.cutmix and self.against:
            raise ValueError("'cutmix' would give the clean and the attacked images different labels")
        return self


class EnsembleTraining(Trained):
    members: Annotated[int, Field(ge=2, le=1000)] = 3
    """`frozen-trs` trains just one."""


class Trs(core.Trs, EnsembleTraining):
    against: list[Name] | None = None
    """For `frozen-trs`: the public models. By default the first source of each group."""

    def passes(self, stored_attacks: int) -> float:
        each = 5 + self.smoothness_steps
        if self.method == "trs-at":
            each += self.attack_steps + 1
        if self.method == "frozen-trs":
            return each + 4
        return each * self.members


class Dverge(core.Dverge, EnsembleTraining):
    pretrain_epochs: Count | None = None
    """With no `init`, members are first trained normally for this long; by default for `epochs`."""

    def passes(self, stored_attacks: int) -> float:
        each = self.distill_steps + self.members - 1
        if self.method == "dverge-at":
            each += self.attack_steps + 1
        if self.clean_weight > 0:
            each += 1
        return each * self.members


class EnsembleAdversarial(Trained):
    """Tramèr et al.: single-step examples from the model itself and from fixed ones."""

    method: Literal["ensemble-at"]
    against: list[Name] | None = None
    """By default the first source of each group."""

    def passes(self, stored_attacks: int) -> float:
        return 1.5


class Retrained(Trained):
    """Zhou et al.'s Ensemble-AdTrain: fixed examples from other networks join the training set."""

    method: Literal["ensemble-adtrain"]
    against: list[Name] | None = None
    """By default the first source of each group."""
    attack: Name = "pgd"
    """It makes the examples."""
    examples: Count = 10_000
    """The sources share them equally."""


class Pretrained(Section):
    method: Literal["pretrained"]
    model: ModelSpec
    """A model's keys."""
    ancestor: Name | Literal[False] | None = None
    """The source whose backbone it was fine-tuned from, or `false` if it was trained from scratch."""


def _pick_class(value: Any) -> Any:
    """Validate a defense as the class that its `method` names."""
    if isinstance(value, Section):
        return value
    if not isinstance(value, dict) or "method" not in value:
        raise ValueError(f"a defense is a mapping with a 'method': one of {', '.join(METHODS)}")
    if not isinstance(value["method"], str) or value["method"] not in METHODS:
        raise ValueError(f"unknown method '{value['method']}'. {suggest(value['method'], METHODS)}")
    return validate(METHODS[value["method"]], value)


def _pick_recipe(value: Any) -> Trained:
    recipe = _pick_class(value)
    if not isinstance(recipe, Trained):
        raise KeyProblem("method", f"'{recipe.method}' trains nothing. Name a method that does.")
    return recipe


Recipe = Annotated[SerializeAsAny[Trained], BeforeValidator(_pick_recipe)]


class Pool(Section):
    method: Literal["pool"]
    member: Recipe | None = None
    """Train `size` of these from different seeds."""
    of: Name | None = None
    """Or take the first `size` members of another defense."""
    size: Count | None = None
    """By default 10, or all with `of`."""
    rule: Literal["random", "vote", "mean"] = "random"
    """One `random` member for each query, their `vote`, or their `mean` probability."""
    draw: Count | None = None
    """For `vote`: members drawn for each query, with replacement. By default all vote."""
    weight_noise: NonNegative = 0.0
    """The deviation of Gaussian noise on the weights, fresh for each query."""

    @property
    def length(self) -> int:
        """How many members are trained for it."""
        if not self.member:
            return 0
        return self.size or 10

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.member is None) == (self.of is None):
            raise ValueError(
                "give either 'member', a defense to train several times, or 'of', another defense"
            )
        if self.draw and self.rule != "vote":
            raise ValueError("'draw' needs 'rule: vote'")
        if self.weight_noise and self.rule == "mean":
            raise ValueError("'weight_noise' needs the rule 'random' or 'vote'")
        return self


METHODS: dict[str, type[Section]] = {
    method: kind
    for kind in (
        Standard,
        Adversarial,
        PubDef,
        Hardened,
        PubDefAdversarial,
        Custom,
        Trs,
        Dverge,
        EnsembleAdversarial,
        Retrained,
        Pool,
        Pretrained,
    )
    for method in get_args(kind.model_fields["method"].annotation)
}
Defense = Annotated[SerializeAsAny[Section], BeforeValidator(_pick_class)]


def with_training(defense: Any, training: dict[str, Any]) -> Any:
    """Lay the study's `training` keys under one defense's own, before either is validated."""
    if not isinstance(defense, dict) or defense.get("method") == "pretrained":
        return defense
    if defense.get("method") == "pool":
        member = defense.get("member") or None
        if member is None and "of" not in defense:
            member = {"method": "standard"}
        return defense | {"member": with_training(member, training)}
    inherited = dict(training)
    if "architecture" in defense:  # It asks for a fresh network.
        inherited.pop("init", None)
    return inherited | defense
