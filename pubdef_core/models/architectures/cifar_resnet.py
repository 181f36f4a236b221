"""The CIFAR ResNets of He et al. (§4.2), whose shortcuts have no parameters."""

from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.models.architectures.small import Shape


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.padding = (after - before) // 2
        self.conv1 = nn.Conv2d(before, after, 3, 2 if self.padding else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)), inplace=True)))
        if self.padding:
            # Channels go last for this, or its gradient would come back in the other layout.
            x = F.pad(x.permute(0, 2, 3, 1)[:, ::2, ::2], (self.padding, self.padding)).permute(0, 3, 1, 2)
        return F.relu(x + y, inplace=True)


def cifar_resnet(shape: Shape, classes: int, *, depth: int) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(shape[0], 16, 3, 1, 1, bias=False), bn1=nn.BatchNorm2d(16), relu=nn.ReLU(inplace=True)
    )
    for number, (before, after) in enumerate(((16, 16), (16, 32), (32, 64)), start=1):
        rest = (Block(after, after) for _ in range((depth - 2) // 6 - 1))
        layers[f"layer{number}"] = nn.Sequential(Block(before, after), *rest)
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), linear=nn.Linear(64, classes))
    return nn.Sequential(layers)
