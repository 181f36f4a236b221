"""ConvMixer (Trockman and Kolter): patches, then depthwise and pointwise convolutions in turn."""

from torch import nn

from pubdef_core.models.architectures.small import Residual, Shape


def convmixer(shape: Shape, classes: int, *, width: int, depth: int, kernel: int, patch: int) -> nn.Module:
    def activated(convolution: nn.Module) -> list[nn.Module]:
        return [convolution, nn.GELU(), nn.BatchNorm2d(width)]

    layers = activated(nn.Conv2d(shape[0], width, patch, patch))
    for _ in range(depth):
        spatial = Residual(*activated(nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width)))
        layers.append(nn.Sequential(spatial, *activated(nn.Conv2d(width, width, 1))))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))
