"""Where a ready-made model comes from. A source and a `pretrained` defense take the same keys."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pubdef.credentials import hide
from pubdef.inputs.models.architectures import Architecture
from pubdef_core.models.settings import AnswerKind, Serving
from pubdef_core.settings import Number, Section, Size, Text

HUBS = (
    "timm",
    "huggingface",
    "robustbench",
    "torch_hub",
    "huyvnphan",
    "clip",
    "released",
    "factory",
    "architecture",
    "file",
    "predict",
)
CODE_KEYS = ("factory", "predict", "preprocess")
_NEED_A_NETWORK = ("weights", "sha256", "preprocess", "mean", "bgr", "input_size", "layer")


def _check_confidence(value: float) -> float:
    if not 0 < value < 1:
        raise ValueError("give a probability above 0 and below 1, such as 0.8 for 80%")
    return value


class ModelSpec(Section):
    timm: str | None = None
    """A timm model, such as `resnet18.a1_in1k`, or a repository of one."""
    huggingface: str | None = None
    """A repository of a transformers model, or the folder that one was saved to."""
    robustbench: str | None = None
    """`dataset/threat/ID` in RobustBench's zoo."""
    torch_hub: str | None = None
    """`OWNER/REPOSITORY:ENTRY`."""
    huyvnphan: str | None = None
    """One of that author's CIFAR-10 models."""
    clip: str | None = None
    """An OpenCLIP model, as a zero-shot classifier."""
    released: str | None = None
    """One of the PubDef authors' checkpoints."""
    factory: str | None = None
    """`FILE.py:FUNCTION` or `PACKAGE.MODULE:FUNCTION`, which takes no arguments and returns the network."""
    architecture: Architecture | None = None
    """A built-in network, for `weights` to be loaded into."""
    file: str | None = None
    """An ONNX, TorchScript or `.pt2` file."""
    predict: str | None = None
    """A function from a uint8 NHWC array to labels, class names or scores, written as `factory` is."""

    adapt: Literal["head", "finetune"] | None = None
    """Fit a backbone to the data's classes: a new linear head, or that and then all of its weights."""
    fit_on: Literal["train", "public"] | None = None
    """The images for that. By default a source takes the public ones, where there are any."""

    weights: Annotated[str, AfterValidator(hide)] | None = None
    """A path or a URL."""
    weights_entry: Text | None = None
    """Which of a checkpoint's sets of weights to take: an entry, or the name that starts its keys."""
    revision: Text | None = None
    """A hub's branch, tag or commit."""
    sha256: str | None = None
    """The hash that the weights must have."""
    private: Literal[True] | None = None
    """Attackers cannot download it, though it comes from a hub or a URL. Local files are always private."""
    trust_pickle: bool = False
    """Load a checkpoint or a `.pt2` file that holds code. It can then do anything that you can."""

    preprocess: str | None = None
    """Your function from an RGB PIL image to what the network takes, written as `factory` is."""
    mean: list[Number] | None = None
    """One value or three, subtracted from pixels in [0, 1]. By default the hub's, or none."""
    std: list[Annotated[Number, Field(gt=0)]] | None = None
    """What they are then divided by."""
    bgr: bool | None = None
    """The network takes blue first. `mean` and `std` are in the network's order."""
    input_size: Size | None = None
    """Images are resized to this inside the model."""
    classes: Literal["imagenet"] | list[Text] | None = None
    """The name of each output, in order. By default the hub's, or the data's."""
    narrow: bool | None = None
    """Score a target on the data's classes alone, as if it had no other outputs."""
    output: Text | None = None
    """Which of several outputs classifies, by its name or its position from 0."""
    answer: AnswerKind | None = None
    """What its outputs are, where that should not be told from their values."""
    abstain_answer: Text | None = None
    """The name or label by which it refuses. Unless `classes` lists it, an output for it comes last."""
    abstain_below: Annotated[Number, AfterValidator(_check_confidence)] | None = None
    """It refuses where the probability of its top class is below this."""
    serving: Serving | None = None
    """What images pass through before the model: `resize` to a size, `jpeg` at a quality, or both."""
    layer: Text | None = None
    """The layer that feature attacks use."""
    accuracy: Annotated[float, Field(ge=0, le=100)] | None = None
    """The known clean accuracy in percent, which the measured one must come near. 0 skips the check."""

    @model_validator(mode="after")
    def _one_hub(self) -> Self:
        named = [hub for hub in HUBS if getattr(self, hub) is not None]
        if len(named) != 1:
            raise ValueError(f"give exactly one of {', '.join(HUBS)}; found {', '.join(named) or 'none'}")
        if (self.mean is None) != (self.std is None):
            raise ValueError("give 'mean' and 'std' together")
        if self.architecture and not self.weights:
            raise ValueError("'architecture' needs 'weights' to load, or 'train' to make a source here")
        return self

    @model_validator(mode="after")
    def _keys_fit_the_hub(self) -> Self:
        if self.mean is not None and (len(self.mean), len(self.std or ())) not in ((1, 1), (3, 3)):
            raise ValueError("'mean' and 'std' take one value each, or three each")
        for key in CODE_KEYS:
            if getattr(self, key) is not None and not re.fullmatch(r".+:\w+", getattr(self, key)):
                raise ValueError(f"write '{key}' as FILE.py:FUNCTION or as PACKAGE.MODULE:FUNCTION")
        unused = [key for key in _NEED_A_NETWORK if getattr(self, key)]
        if self.predict and unused:
            raise ValueError(f"a 'predict' function gets the images as they are. Remove '{unused[0]}'")
        if self.adapt and (self.answers_only or self.classes):
            raise ValueError("'adapt' needs a torch network, and gives it the data's classes")
        if self.fit_on and not self.adapt:
            raise ValueError("'fit_on' goes with 'adapt'")
        if self.file and self.weights:
            raise ValueError("a 'file' brings its own weights. Remove 'weights'")
        if self.weights_entry and not self.weights:
            raise ValueError("'weights_entry' goes with 'weights'")
        if self.torch_hub is not None and not re.fullmatch(r"[\w.-]+/[\w.-]+:\w+", self.torch_hub):
            raise ValueError("write 'torch_hub' as OWNER/REPOSITORY:ENTRY, and a branch or tag as 'revision'")
        if self.weights and (self.huggingface or self.robustbench):
            raise ValueError(
                "a 'huggingface' or 'robustbench' model brings its own weights. Remove 'weights'"
            )
        if self.revision and not (self.timm or self.huggingface or self.torch_hub):
            raise ValueError(
                "'revision' goes with 'timm', 'huggingface' and 'torch_hub'. Pin others by 'sha256'"
            )
        return self

    @model_validator(mode="after")
    def _can_abstain(self) -> Self:
        if self.abstains and self.narrow:
            raise ValueError("a model that abstains goes by all of its outputs. Remove 'narrow'")
        if self.abstain_answer is not None and self.adapt:
            raise ValueError("'adapt' gives it the data's classes alone. Use 'abstain_below'")
        return self

    @property
    def abstains(self) -> bool:
        return self.abstain_answer is not None or self.abstain_below is not None

    @property
    def answers_only(self) -> bool:
        """Whether it is sure to have no gradient. Other models may turn out to have none when they run."""
        return self.predict is not None or (self.file or "").lower().endswith(".onnx")

    @property
    def has_transform(self) -> bool:
        """Whether its owner's or its library's preprocessing can be called."""
        return bool(self.preprocess or self.timm or self.huggingface or self.clip)

    @property
    def may_read_files(self) -> bool:
        """Whether it may read files that its keys do not name, as ONNX does for weights beside it."""
        return bool(self.factory or self.preprocess or (self.file and self.answers_only))

    @property
    def is_unpinned(self) -> bool:
        """Whether other weights can be published under the same address or name."""
        if self.sha256 or re.fullmatch("[0-9a-f]{40}", self.revision or ""):
            return False
        place = self.weights or self.timm or self.huggingface
        return bool(place and not Path(place).is_absolute())

    @property
    def is_private(self) -> bool:
        """Whether it is the user's own, and not a published model."""
        local = any(Path(name).is_absolute() for name in (self.weights, self.timm, self.huggingface) if name)
        own = (self.timm and self.weights) or self.factory or self.file or self.predict
        return bool(self.private or local or own)

    @property
    def hub(self) -> str:
        return next(hub for hub in HUBS if getattr(self, hub) is not None)
