"""Where a ready-made model comes from. A source and a `pretrained` defense take the same keys."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pubdef_core.study.architectures import Architecture
from pubdef_core.study.base import Number, Section, Serving, Size, Text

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
AnswerKind = Literal["logits", "probabilities", "labels"]
_NEED_A_NETWORK = ("weights", "sha256", "mean", "input_size", "layer")


class ModelSpec(Section):
    timm: str | None = None
    huggingface: str | None = None
    robustbench: str | None = None
    torch_hub: str | None = None
    huyvnphan: str | None = None
    clip: str | None = None
    released: str | None = None
    factory: str | None = None
    architecture: Architecture | None = None
    file: str | None = None
    predict: str | None = None

    weights: str | None = None
    """A path or a URL."""
    weights_entry: Text | None = None
    """Which of a checkpoint's sets of weights to take: an entry, or the name that starts its keys."""
    revision: Text | None = None
    sha256: str | None = None
    trust_pickle: bool = False

    mean: list[Number] | None = None
    std: list[Annotated[Number, Field(gt=0)]] | None = None
    input_size: Size | None = None
    classes: Literal["imagenet"] | list[Text] | None = None
    narrow: bool | None = None
    """Score a target on the data's classes alone, as if it had no other outputs."""
    answer: AnswerKind | None = None
    """What its outputs are, where that should not be told from their values."""
    serving: Serving | None = None
    layer: Text | None = None
    """The layer that feature attacks use."""
    accuracy: Annotated[float, Field(ge=0, le=100)] | None = None
    """The published clean accuracy in percent, which the measured one must come near. 0 skips the check."""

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
        for key in ("factory", "predict"):
            if getattr(self, key) is not None and not re.fullmatch(r".+:\w+", getattr(self, key)):
                raise ValueError(f"write '{key}' as FILE.py:FUNCTION or as PACKAGE.MODULE:FUNCTION")
        if self.predict and (unused := [key for key in _NEED_A_NETWORK if getattr(self, key)]):
            raise ValueError(f"a 'predict' function gets the images as they are. Remove '{unused[0]}'")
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

    @property
    def answers_only(self) -> bool:
        """Whether it is sure to have no gradient. Other models may turn out to have none when they run."""
        return self.predict is not None or (self.file or "").lower().endswith(".onnx")

    @property
    def hub(self) -> str:
        return next(hub for hub in HUBS if getattr(self, hub) is not None)
