"""An architecture of your own: two strided convolutions with a smooth activation."""

from torch import nn


class SmoothNet(nn.Sequential):
    def __init__(self, in_channels: int, num_classes: int, width: int = 16) -> None:
        super().__init__(
            nn.Conv2d(in_channels, width, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Flatten(),
            nn.LazyLinear(num_classes),
        )
