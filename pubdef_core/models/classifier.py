"""The wrapper that gives every network the same inputs and outputs."""

from functools import cached_property
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.data.task import Task
from pubdef_core.models.architectures.table import is_own
from pubdef_core.models.convention import Convention, eval_mode
from pubdef_core.models.serving import through
from pubdef_core.models.settings import Abstention, Serving
from pubdef_core.models.train_mode import answers_otherwise, keeps_statistics, train_mode
from pubdef_core.settings import Section

RESIZING: dict[str, dict[str, Any]] = {
    "bilinear": {"mode": "bilinear", "antialias": True},
    "bicubic": {"mode": "bicubic", "antialias": True},
    "nearest": {"mode": "nearest-exact"},
    "bilinear-aliased": {"mode": "bilinear"},
}
"""How torch computes an interpolation of Pillow's or OpenCV's."""


class Preprocessing(Section):
    """What happens to the pixels before the network, in this order."""

    resize: tuple[int, int] | None = None
    interpolation: Literal["bilinear", "bicubic", "nearest", "bilinear-aliased"] = "bilinear"
    crop: tuple[int, int] | None = None
    channels: int | None = None
    """Grey images are repeated to this many channels, and colour ones weighted down to one."""
    grey: bool = False
    """Colour is weighted down first, though the network takes three channels."""
    bgr: bool = False
    mean: list[float] | None = None
    std: list[float] | None = None


class ModelConfig(Section):
    """All that it takes to build a model again offline, before its weights are loaded."""

    hub: str
    """The name of the loader that builds its network."""
    options: dict[str, Any]
    """Whatever that loader needs."""
    task: Task
    preprocessing: Preprocessing = Preprocessing()
    outputs: list[int] | None = None
    """For each class of the task, the network's output that scores it. None means the same order."""
    layer: str | None = None
    convention: Convention | None = None
    serving: Serving | None = None
    narrow: bool | None = None
    """Whether it answers with the task's classes alone even as a target, though its network has more."""
    abstention: Abstention | None = None


class Classifier(nn.Module):
    """Takes [0, 1] NCHW floats and gives logits in the data's class order, differentiably."""

    task: Task
    learnt: frozenset[int] = frozenset()
    """The checksums of a user's images that it is known to have been trained or validated on."""

    @property
    def classes(self) -> list[str]:
        return self.task.classes


class SingleModel(Classifier):
    """One network with its own resizing, normalisation and class order."""

    mean: Tensor | None
    std: Tensor | None
    outputs: Tensor | None

    def __init__(self, network: nn.Module, config: ModelConfig) -> None:
        super().__init__()
        self.network = network
        self.config = config
        self.task = config.task
        self.serving = config.serving
        # A refusal that is only a label has no class behind it.
        self.keeps_others = bool(config.abstention and config.convention and config.convention.classes)
        """Whether it appends one more logit: the best of the outputs that are no class of the task."""
        self.gives: Literal["logits", "scores", "served"] = "logits"
        """Which method of its `Convention` answers: that for attacks and training, scoring, or export."""
        for name in ("mean", "std"):
            values = getattr(config.preprocessing, name)
            self.register_buffer(name, values and torch.tensor(values).view(1, -1, 1, 1), persistent=False)
        order = torch.tensor(config.outputs) if config.outputs else None
        self.register_buffer("outputs", order, persistent=False)

    @cached_property
    def _trains_layers_only(self) -> bool:
        """Whether only its batch norm and dropout may go into train mode. See `train_mode.py`."""
        if self.config.hub == "architecture" and not is_own(self.config.options.get("name", "")):
            return False  # Ours give the same logits in both modes.
        convention = self.config.convention
        device = torch.device("cpu") if self.mean is None else self.mean.device
        images = torch.rand(2, *self.task.shape, generator=torch.Generator().manual_seed(0))

        def ask(network: nn.Module, x: Tensor) -> Tensor:
            if convention:
                return convention.ask(network, x)
            return network(x.clone())

        return answers_otherwise(self.network, ask, self.preprocess(images.to(device)).cpu())

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        if not mode:
            eval_mode(self.network)
            return self
        train_mode(self.network, layers_only=self._trains_layers_only)
        if self.config.convention and self.config.convention.most == 1:
            # One image's statistics are not those that it is served with.
            for layer in filter(keeps_statistics, self.network.modules()):
                layer.training = False
        return self

    def preprocess(self, x: Tensor) -> Tensor:
        steps = self.config.preprocessing
        if steps.resize and x.shape[-2:] != steps.resize:
            x = F.interpolate(x, steps.resize, **RESIZING[steps.interpolation])
        if steps.crop and x.shape[-2:] != steps.crop:
            top = (x.shape[-2] - steps.crop[0]) // 2
            left = (x.shape[-1] - steps.crop[1]) // 2
            x = x[..., top : top + steps.crop[0], left : left + steps.crop[1]]
        channels = steps.channels or x.shape[1]
        if (channels == 1 or steps.grey) and x.shape[1] == 3:
            x = 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]  # ITU-R 601, as Pillow has it.
        if x.shape[1] != channels:
            x = x.expand(-1, channels, -1, -1)
        if steps.bgr:
            x = x.flip(1)
        if self.mean is not None and self.std is not None:
            x = (x - self.mean) / self.std
        return x

    def select(self, logits: Tensor) -> Tensor:
        """Pick the task's classes, in its order, out of the network's outputs."""
        if self.outputs is None:
            return logits
        chosen = logits.index_select(1, self.outputs)
        if not self.keeps_others or chosen.shape[1] == logits.shape[1]:
            return chosen
        return torch.cat([chosen, logits.index_fill(1, self.outputs, -torch.inf).amax(1, keepdim=True)], 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.serving:
            x = through(x, self.serving)
        pixels = self.preprocess(x)
        convention = self.config.convention
        if not convention:
            if self.mean is None:  # These may be the caller's pixels, and a network may change them in place.
                pixels = pixels.clone()
            return self.select(self.network(pixels))
        if self.gives == "served":
            return convention.served(self.network, pixels, self.config.outputs)
        if self.gives == "scores":
            return self.select(convention.scores(self.network, pixels))
        return self.select(convention.logits(self.network, pixels))
