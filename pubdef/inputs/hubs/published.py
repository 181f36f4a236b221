"""What a hub's `load` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pubdef.inputs.models.labels import Classes
from pubdef_core.data.task import Decoding
from pubdef_core.models.classifier import Preprocessing
from pubdef_core.models.convention import Batch, pick

NATIVE = "native"
"""The subfolder of a saved model with the settings by which its own library loads it."""


@dataclass
class Published:
    """A network with its weights loaded, and what its publisher says about it."""

    network: nn.Module
    options: dict[str, Any]
    """JSON values from which the hub's `build` makes the network again."""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    classes: Classes = None
    files: list[Path] = field(default_factory=list)
    """Where the weights were read from."""
    revision: str | None = None
    batch: Batch | None = None
    identities: list[str] | None = None
    """The `weights_identity` of each network that it was exported from."""
    learnt: frozenset[int] = frozenset()
    """The checksums of its training images, where a program's notes give them."""
    shape: tuple[int | None, int | None, int | None] = (None, None, None)
    """Channels, height and width, as far as its file fixes them."""
    decoding: Decoding | None = None
    """How its pictures are resized and cropped, as far as its file says."""
    is_export: bool = False
    """Whether `pubdef export` wrote it, so that its normalisation is inside."""


class Logits(nn.Module):
    """Picks the logits out of an answer that holds more."""

    def __init__(self, model: nn.Module, output: str | None = None) -> None:
        super().__init__()
        self.model = model
        self.output = output

    def forward(self, x: Tensor) -> Tensor:
        return pick(self.model(x), x.shape[0], self.output)


def covering(shape: tuple[int, int, int], side: int) -> tuple[int, int]:
    """The size of an image once its short side is scaled to `side`."""
    _, height, width = shape
    return height * side // min(height, width), width * side // min(height, width)


def commit_of(folder: Path) -> str | None:
    """The commit of a snapshot in Hugging Face's cache, which is its name. None for any other folder."""
    if folder.parent.name == "snapshots":
        return folder.name
    return None
