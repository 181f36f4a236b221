"""A network that learns in few epochs, after Jordan's airbench (arXiv 2404.00498)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.models.architectures.small import Shape

VARIANCE_FLOOR = 0.008
"""Whitening amplifies no direction past this. It suits pixels that were divided by 0.25."""


def _cosines(size: int) -> Tensor:
    """The orthonormal DCT, a frequency in each row."""
    steps = torch.arange(size)
    return F.normalize(torch.cos(math.pi * steps[:, None] * (steps + 0.5) / size))


class Whitening(nn.Module):
    """Decorrelates 2×2 patches, and gives each direction with both signs.

    Jordan takes the eigenvectors of the training patches. Those of pictures are close to the DCT across
    space and colour, so this needs no data before training, and batch norm finds the eigenvalues.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        basis = torch.einsum("ac,by,dx->abdcyx", _cosines(channels), _cosines(2), _cosines(2))
        self.filters: Tensor
        self.register_buffer("filters", basis.flatten(0, 2).contiguous())
        self.norm = nn.BatchNorm2d(4 * channels, eps=VARIANCE_FLOOR, affine=False)

    def forward(self, x: Tensor) -> Tensor:
        white = self.norm(F.conv2d(x, self.filters))
        return torch.cat([white, -white], 1)


def _convolution(before: int, after: int) -> nn.Module:
    """A convolution that starts as the identity in its first channels."""
    convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight[:before])
    return convolution


class Head(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x.flatten(1) / 9)  # Scaled down, since the maxima are large and Muon's rate high.


def airbench(shape: Shape, classes: int, *, widths: tuple[int, ...]) -> nn.Module:
    layers = [Whitening(shape[0]), nn.GELU()]
    for before, after in zip((8 * shape[0], *widths), widths, strict=False):
        first, second = (nn.BatchNorm2d(after, momentum=0.4) for _ in range(2))
        layers += [_convolution(before, after), nn.MaxPool2d(2), first, nn.GELU()]
        layers += [_convolution(after, after), second, nn.GELU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), Head(widths[-1], classes))
