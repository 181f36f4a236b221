"""The CIFAR ResNets of He et al. (§4.2), whose shortcuts have no parameters."""

from collections import OrderedDict
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.models.architectures.small import Shape


class Layout(NamedTuple):
    """How a publisher's checkpoints name the layers, and where their shortcuts put the new channels."""

    stem: tuple[str, str]
    stage: str
    block: tuple[str, str, str, str]
    head: str
    padding_before: float


LAYOUTS = {
    "akamaster": Layout(("conv1", "bn1"), "layer", ("conv1", "bn1", "conv2", "bn2"), "linear", 0.5),
    "bandlimited": Layout(
        ("conv_1_3x3", "bn_1"), "stage_", ("conv_a", "bn_a", "conv_b", "bn_b"), "classifier", 0
    ),
}


class Block(nn.Module):
    def __init__(self, before: int, after: int, layout: Layout) -> None:
        super().__init__()
        front = int((after - before) * layout.padding_before)
        self.padding = (front, after - before - front)
        stride = 2 if after > before else 1
        first = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        second = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        layers = first, nn.BatchNorm2d(after), second, nn.BatchNorm2d(after)
        for name, layer in zip(layout.block, layers, strict=True):
            self.add_module(name, layer)
        self.names = layout.block

    def forward(self, x: Tensor) -> Tensor:
        conv1, bn1, conv2, bn2 = (getattr(self, name) for name in self.names)
        y = bn2(conv2(F.relu(bn1(conv1(x)), inplace=True)))
        if any(self.padding):
            # Channels go last for this, or its gradient would come back in the other layout.
            x = F.pad(x.permute(0, 2, 3, 1)[:, ::2, ::2], self.padding).permute(0, 3, 1, 2)
        return F.relu(x + y, inplace=True)


def cifar_resnet(shape: Shape, classes: int, *, depth: int, publisher: str = "akamaster") -> nn.Module:
    layout = LAYOUTS[publisher]
    stem = nn.Conv2d(shape[0], 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
    layers: OrderedDict[str, nn.Module] = OrderedDict(zip(layout.stem, stem, strict=True))
    layers["relu"] = nn.ReLU(inplace=True)
    for number, (before, after) in enumerate(((16, 16), (16, 32), (32, 64)), start=1):
        rest = (Block(after, after, layout) for _ in range((depth - 2) // 6 - 1))
        layers[f"{layout.stage}{number}"] = nn.Sequential(Block(before, after, layout), *rest)
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    layers[layout.head] = nn.Linear(64, classes)
    return nn.Sequential(layers)
