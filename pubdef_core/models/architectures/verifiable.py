"""Networks without batch norm, keyed like the checkpoints of alpha-beta-CROWN and convex_adversarial."""

import math
from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.models.architectures.small import Shape


class Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1)
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(nn.Conv2d(before, after, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.shortcut(x) + self.conv2(F.relu(self.conv1(x))))


def plain_resnet(shape: Shape, classes: int, *, width: int, stages: int) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    layers.update(conv1=nn.Conv2d(shape[0], width, 3, 2, 1), relu1=nn.ReLU())
    before = width
    for number in range(1, stages + 1):
        first = Block(before, 2 * width, 2)
        before = 2 * width
        layers[f"layer{number}"] = nn.Sequential(first, Block(2 * width, 2 * width, 1))
    features = 2 * width * math.prod(math.ceil(side / 2 ** (stages + 1)) for side in shape[1:])
    layers.update(flatten=nn.Flatten(), linear1=nn.Linear(features, 100))
    layers.update(relu2=nn.ReLU(), linear2=nn.Linear(100, classes))
    return nn.Sequential(layers)


def cifar_small(shape: Shape, classes: int) -> nn.Module:
    layers = [nn.Conv2d(shape[0], 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    features = 32 * (shape[1] // 4) * (shape[2] // 4)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, 100), nn.ReLU(), nn.Linear(100, classes))
