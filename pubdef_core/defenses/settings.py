"""The settings of the training loop, and those that each method adds. It imports no torch."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pubdef_core.settings import Count, NonNegative, PixelDistance, Positive, Section, Share, Whole
from pubdef_core.threats import Norm

Copies = Annotated[Count, Field(le=1000)]


class Training(Section):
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
    balanced: bool | None = None
    """Draw each class equally often, so that training keeps a rare one."""
    validate_every: Count = 1
    """Epochs between validations."""

    @property
    def rate(self) -> float:
        if self.learning_rate:
            return self.learning_rate
        return 1e-3 if "adam" in self.optimizer else 0.1


class Adversarial(Training):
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
    smooth_relus: bool | None = None
    """Attack through smoothed ReLUs, as `smooth-relu` does. That finds the changes that transfer."""
    teacher_share: Share | None = None
    """The weight of a loss for answering attacked images as the model that training starts from answers
    clean ones."""
    with_validation: bool | None = None
    """Train on the validation images too, as an attacker would. Their accuracy then says little."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.epsilon is not None and self.epsilon_share:
            raise ValueError("give 'epsilon' or 'epsilon_share', not both")
        return self


def _spell_loss(value: Any) -> Any:
    """The paper writes DYNAMICLOSS and DYNAMICACC."""
    return re.sub("dynamic(?=[al])", "dynamic-", value.lower()) if isinstance(value, str) else value


Loss = Literal["random", "sampled", "all", "top-k", "dynamic-loss", "dynamic-acc"]


class PubDef(Training):
    method: Literal["pubdef", "pubdef-hardened", "pubdef-at"]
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


class PubDefAdversarial(PubDef):
    """Each stored attack is the start of a short white-box attack on the model in training."""

    attack_steps: Count = 1
    """White-box steps from the stored attack."""
    stride: Positive = 1.0
    """They add up to this many times epsilon."""
    ramp: tuple[Share, Share] | None = None
    """The shares of training between which those steps grow from 0, so that fine-tuning does not collapse."""
    cutmix: bool = False
    """A mixed image has no one label to attack."""

    @model_validator(mode="after")
    def _one_attack_for_each_image(self) -> Self:
        if (self.loss, self.per) != ("random", "image"):
            raise ValueError(
                "'pubdef-at' draws one stored attack for each image, so it takes no 'loss' or 'per'"
            )
        return self


class Trs(Training):
    method: Literal["trs", "trs-at", "frozen-trs"]
    attack_steps: Count = 10
    """Steps of the PGD that `trs-at` trains on."""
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


class Dverge(Training):
    method: Literal["dverge", "dverge-at"]
    attack_steps: Count = 10
    """Steps of the PGD that `dverge-at` trains on."""
    distill_epsilon: PixelDistance = 0.07
    """The budget for giving an image another's features."""
    distill_steps: Count = 10
    """The steps for that."""
    layer_per: Literal["epoch", "batch"] = "epoch"
    """How often the layer is drawn: `epoch` or `batch`."""
    clean_weight: NonNegative = 0.0
    """Of a clean loss."""


class StoredAttack(Section):
    """One stored attack that a defense trains on."""

    source: str
    attack: str
    weight: float
    store: Path
    check: Path | None = None
    """The same attack on validation images."""
