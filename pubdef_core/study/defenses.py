"""An entry under `defenses`: a `method` and that method's keys."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Discriminator, Field, JsonValue, SerializeAsAny, Tag, model_validator

from pubdef_core.errors import suggest
from pubdef_core.study.architectures import TrainedArchitecture
from pubdef_core.study.base import Count, Function, Name, NonNegative, PixelDistance, Positive, Section, Share
from pubdef_core.study.messages import KeyProblem, validate
from pubdef_core.study.models import ModelSpec
from pubdef_core.study.threats import Norm

Whole = Annotated[int, Field(ge=0, strict=True)]
Copies = Annotated[Count, Field(le=1000)]
Init = Annotated[
    Annotated[Name, Tag("(name)")] | Annotated[ModelSpec, Tag("(model)")],
    Discriminator(lambda value: "(model)" if isinstance(value, dict | ModelSpec) else "(name)"),
]
SELECTION_KEYS = (
    *("tune", "validation_attacks", "validation_sources"),
    *("swaps", "swap_threshold", "rounds", "round_epochs", "response_share"),
)
"""They say how candidates are compared and what follows, so they cannot differ between candidates."""


class Training(Section):
    """The keys of the training loop. A study's `training` section sets them for every defense."""

    architecture: TrainedArchitecture = "resnet18"
    """A built-in network, `timm/NAME`, or your own as `FILE.py:NAME`."""
    mean: Share | None = None
    """A fresh `architecture` subtracts this from its [0, 1] pixels. By default 0.45."""
    std: Positive | None = None
    """Then it divides them by this. By default 0.25."""
    init: Init | None = None
    """Fine-tune this source, defense or model, in place of a fresh `architecture`."""
    epochs: Count = 20
    """Passes through the training images."""
    batch_size: Count = 128
    """Images, each with its attacked versions."""
    optimizer: Literal["sgd", "adam", "adamw", "muon"] = "sgd"
    """`sgd`, `adam`, `adamw`, or `muon` for short schedules. Muon needs batch norm, and decays no weight."""
    learning_rate: Positive | None = None
    """By default 0.1 for SGD and Muon, and 0.001 for Adam; a tenth of that with `init`."""
    momentum: Share = 0.9
    """For SGD."""
    nesterov: bool = False
    """For SGD."""
    weight_decay: NonNegative = 5e-4
    """Biases and normalisation scales are left out."""
    schedule: Literal["cosine", "epoch-cosine", "linear", "step", "constant"] = "cosine"
    """`cosine`, `epoch-cosine`, `linear`, `step` or `constant`."""
    milestones: list[Share] = Field(default_factory=lambda: [0.5, 0.75])
    """For `step`: the shares of training at which the learning rate falls tenfold."""
    warmup: Share = 0.05
    """The share of training over which the rate rises from 0."""
    augment: bool = True
    """A random crop, and a flip if the data allows it."""
    shift: Whole | None = None
    """How many pixels a small image's crop may move. By default an eighth of its side."""
    min_crop_area: Annotated[Share, Field(gt=0)] = 0.08
    """The least share of a large image that a crop keeps."""
    freeze_batch_norm: bool | None = None
    """Keep the statistics that `init` came with."""
    jitter: Share = 0.0
    """The strength of random brightness, contrast and saturation."""
    cutmix: bool = False
    """Paste patches of other images in, and mix the labels to match."""
    label_smoothing: Annotated[Share, Field(lt=1)] | None = None
    """The share of each label that is spread over all classes."""
    validate_every: Count = 1
    """Epochs between validations."""
    gpus: Count = 1
    """Devices that the job spans, on one node."""

    @property
    def rate(self) -> float:
        return self.learning_rate or (1e-3 if "adam" in self.optimizer else 0.1) / (10 if self.init else 1)


class Trained(Training):
    method: str
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Train a candidate for each combination of these values, and keep the best on validation data."""
    validation_attacks: list[Name] | None = None
    """The attacks that candidates are compared under. By default `mpgd`, or those that PubDef trains on."""
    validation_sources: list[Name] | None = None
    """Their sources. By default those of `against`, or the first of each group."""

    def passes(self, streams: int) -> float:
        """What one image costs in one epoch, in forward and backward passes."""
        return 1

    @property
    def choices(self) -> dict[str, list[Any]]:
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
        return validate(type(self), self.settings() | changes)


class Standard(Trained):
    method: Literal["standard", "undefended", "corruption"]


class Adversarial(Trained):
    method: Literal["adversarial"]
    norm: Norm | None = None
    """By default the study's."""
    epsilon: NonNegative | None = None
    """By default the study's. An ℓ2 radius counts as √pixels/3.5 times an ℓ∞ one, as 0.5 does for 8/255."""
    epsilon_share: Positive | None = None
    """Or this share of the study's."""
    attack_steps: Count = 10
    """Of PGD, from a random start."""
    stride: Positive = 1.25
    """The attack's steps add up to this many times epsilon."""
    ramp: Share = 0.0
    """The share of training over which epsilon grows from 0."""
    clean_share: Share = 0.0
    """The weight of the clean loss."""
    attacked_share: Annotated[Share, Field(gt=0)] | None = None
    """The share of each batch that is attacked, while the rest stays clean. By default all of it."""

    def passes(self, streams: int) -> float:
        return self.attack_steps * (self.attacked_share or 1) + 1 + (self.clean_share > 0)

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.epsilon is not None and self.epsilon_share:
            raise ValueError("give 'epsilon' or 'epsilon_share', not both")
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


Against = Annotated[
    Annotated[Literal["auto"], Tag("(word)")] | Annotated[list[Strategy], Field(min_length=1), Tag("(list)")],
    Discriminator(lambda value: "(word)" if value == "auto" else "(list)"),
]


def _spell_loss(value: Any) -> Any:
    """The paper writes DYNAMICLOSS and DYNAMICACC."""
    return re.sub("dynamic(?=[al])", "dynamic-", value.lower()) if isinstance(value, str) else value


Loss = Literal["random", "sampled", "all", "top-k", "dynamic-loss", "dynamic-acc"]


class PubDef(Trained):
    method: Literal["pubdef"]
    against: Against | None = None
    """Each is `source`, `source/attack` or `{source, attack, weight}`. By default the first source of each
    group. `auto` starts there, and swaps."""
    attacks: Annotated[list[Name], Field(min_length=1)] = Field(default_factory=lambda: ["pgd"])
    """For each entry of `against` that names no attack."""
    copies: Copies | None = None
    """Stored copies of each image to draw from. By default all."""
    loss: Annotated[Loss, BeforeValidator(_spell_loss)] = "random"
    """`random`, `all`, `top-k`, `dynamic-loss` or `dynamic-acc`. `sampled` is `random` at half the cost: an
    image comes either clean or attacked."""
    per: Literal["image", "batch"] = "image"
    """What `random` and `top-k` choose for. The paper says batch; its code chooses for each image."""
    k: Count = 1
    """For `top-k`."""
    ema: Annotated[Share, Field(gt=0)] | None = None
    """The newest batch's weight in a dynamic loss. By default it is tuned over 0.1 and 0.99."""
    clean_share: Share = 0.5
    """The weight of the clean loss."""
    cutmix: bool = True
    """Each stored attack mixes only with itself."""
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

    def passes(self, streams: int) -> float:
        return {"sampled": 1, "random": 2}.get(self.loss, streams + 1)

    @property
    def choices(self) -> dict[str, list[Any]]:
        unset = self.loss.startswith("dynamic") and self.ema is None
        return ({"ema": [0.1, 0.99]} if unset else {}) | self.tune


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
        return ({"decoy_share": [0, 0.25, 0.35, 0.5]} if self.decoy_share is None else {}) | super().choices


class PubDefAdversarial(Hardened):
    """Each stored attack is the start of a short white-box attack on the model in training."""

    method: Literal["pubdef-at"]  # type: ignore[assignment]
    decoy_share: Annotated[Share, Field(lt=1)] | None = 0.0
    """It is not tuned, since the white-box step already keeps the label from leaking."""
    attack_steps: Count = 1
    """White-box steps from the stored attack."""
    stride: Positive = 1.0
    """They add up to this many times epsilon."""
    ramp: tuple[Share, Share] | None = None
    """The shares of training between which those steps grow from 0, so that fine-tuning does not collapse."""
    cutmix: bool = False
    """A mixed image has no one label to attack."""

    def passes(self, streams: int) -> float:
        return 2 + self.attack_steps

    @model_validator(mode="after")
    def _one_attack_for_each_image(self) -> Self:
        if (self.loss, self.per) != ("random", "image"):
            raise ValueError(
                "'pubdef-at' draws one stored attack for each image, so it takes no 'loss' or 'per'"
            )
        return self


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

    def passes(self, streams: int) -> float:
        return 1 + bool(streams)

    @model_validator(mode="after")
    def _one_set_of_labels(self) -> Self:
        if self.cutmix and self.against:
            raise ValueError("'cutmix' would give the clean and the attacked images different labels")
        return self


class EnsembleTraining(Trained):
    members: Annotated[int, Field(ge=2, le=1000)] = 3
    """`frozen-trs` trains just one."""
    attack_steps: Count = 10
    """Steps of the PGD that the `-at` methods train on."""


class Trs(EnsembleTraining):
    method: Literal["trs", "trs-at", "frozen-trs"]
    against: list[Name] | None = None
    """For `frozen-trs`: the public models. By default the first source of each group."""
    cosine_weight: NonNegative = 40.0
    """Of the mean cosine between members' gradients."""
    smoothness_weight: NonNegative = 2.5
    """Of the gradients' size. As in TRS's code, the term shrinks with `batch_size` squared."""
    adversarial_weight: NonNegative = 0.5
    """For `trs-at`."""
    radius: tuple[PixelDistance, PixelDistance] | None = None
    """Where smoothness is enforced, in the first epoch and the last. By default ε/2 and ε."""
    smoothness_steps: Whole = 6
    """Steps towards where that size is largest."""

    def passes(self, streams: int) -> float:
        each = 5 + self.smoothness_steps + (self.attack_steps + 1) * (self.method == "trs-at")
        return each + 4 if self.method == "frozen-trs" else each * self.members


class Dverge(EnsembleTraining):
    method: Literal["dverge", "dverge-at"]
    pretrain_epochs: Count | None = None
    """With no `init`, members are first trained normally for this long; by default for `epochs`."""
    distill_epsilon: PixelDistance = 0.07
    """The budget for giving an image another's features."""
    distill_steps: Count = 10
    """The steps for that."""
    layer_per: Literal["epoch", "batch"] = "epoch"
    """How often the layer is drawn: `epoch` or `batch`."""
    clean_weight: NonNegative = 0.0
    """Of a clean loss."""

    def passes(self, streams: int) -> float:
        extra = (self.attack_steps + 1) * (self.method == "dverge-at") + (self.clean_weight > 0)
        return self.members * (self.distill_steps + self.members - 1 + extra)


class EnsembleAdversarial(Trained):
    """Tramèr et al.: single-step examples from the model itself and from fixed ones."""

    method: Literal["ensemble-at"]
    against: list[Name] | None = None
    """By default the first source of each group."""

    def passes(self, streams: int) -> float:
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
    if isinstance(value, Section):
        return value
    if not isinstance(value, dict) or "method" not in value:
        raise ValueError(f"a defense is a mapping with a 'method': one of {', '.join(METHODS)}")
    if not isinstance(value["method"], str) or value["method"] not in METHODS:
        raise ValueError(f"unknown method '{value['method']}'. {suggest(value['method'], METHODS)}")
    return validate(METHODS[value["method"]], value)


def _pick_recipe(value: Any) -> Trained:
    if not isinstance(recipe := _pick_class(value), Trained):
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
        return (self.size or 10) if self.member else 0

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
        member = defense.get("member") or (None if "of" in defense else {"method": "standard"})
        return defense | {"member": with_training(member, training)}
    inherited = {
        key: value for key, value in training.items() if key != "init" or "architecture" not in defense
    }
    return inherited | defense
