"""Wide ResNets (Zagoruyko and Komodakis), with the keys and padding of the released PubDef checkpoints."""

from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.models.architectures.small import Shape


class Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.batchnorm_0 = nn.BatchNorm2d(before)
        self.conv_0 = nn.Conv2d(before, after, 3, stride, padding=1 if stride == 1 else 0, bias=False)
        self.batchnorm_1 = nn.BatchNorm2d(after)
        self.conv_1 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.shortcut = None if before == after else nn.Conv2d(before, after, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.batchnorm_0(x), inplace=True)
        if self.shortcut is not None:
            x = self.shortcut(y)
        if self.stride == 2:
            y = F.pad(y, (0, 2, 0, 2))  # Right and bottom only. An even side never reads the second.
        return x + self.conv_1(F.relu(self.batchnorm_1(self.conv_0(y)), inplace=True))


def _stage(before: int, after: int, stride: int, blocks: int) -> nn.Module:
    rest = (Block(after, after, 1) for _ in range(blocks - 1))
    return nn.Sequential(OrderedDict(block=nn.Sequential(Block(before, after, stride), *rest)))


def wide_resnet(shape: Shape, classes: int, *, depth: int, width: int) -> nn.Module:
    widths = (16, 16 * width, 32 * width, 64 * width)
    strides = (1, 2, 2)
    blocks = (depth - 4) // 6
    stages = (_stage(widths[n], widths[n + 1], strides[n], blocks) for n in range(3))
    return nn.Sequential(
        OrderedDict(
            init_conv=nn.Conv2d(shape[0], 16, 3, padding=1, bias=False),
            layer=nn.Sequential(*stages),
            batchnorm=nn.BatchNorm2d(widths[-1]),
            relu=nn.ReLU(inplace=True),
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            logits=nn.Linear(widths[-1], classes),
        )
    )
