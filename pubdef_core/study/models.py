"""Where a ready-made model comes from. A source and a `pretrained` defense take the same keys."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pubdef_core.study.architectures import Architecture
from pubdef_core.study.base import Section, Size, Text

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
)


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

    weights: str | None = None
    """A path or a URL."""
    revision: Text | None = None
    sha256: str | None = None
    trust_pickle: bool = False

    mean: list[float] | None = None
    std: list[Annotated[float, Field(gt=0)]] | None = None
    input_size: Size | None = None
    classes: Literal["imagenet"] | list[Text] | None = None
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
        if self.factory is not None and not re.fullmatch(r".+:\w+", self.factory):
            raise ValueError("write 'factory' as FILE.py:FUNCTION or as PACKAGE.MODULE:FUNCTION")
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
    def hub(self) -> str:
        return next(hub for hub in HUBS if getattr(self, hub) is not None)
