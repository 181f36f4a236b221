"""Networks small enough to train on a CPU, for any image shape."""

import torch
from torch import Tensor, nn

Shape = tuple[int, int, int]


def _unit(before: int, after: int, stride: int = 1, kernel: int = 3) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]


def _with_head(layers: list[nn.Module], shape: Shape, hidden: int, classes: int) -> nn.Sequential:
    """Add two dense layers, sized by running `layers` once."""
    network = nn.Sequential(*layers, nn.Flatten())
    with torch.no_grad():
        features = network.eval()(torch.zeros(1, *shape)).shape[1]
    return network.extend([nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, classes)]).train()


def convnet(
    shape: Shape, classes: int, *, widths: tuple[int, ...], strides: tuple[int, ...], kernel: int = 3
) -> nn.Module:
    stages = zip((shape[0], *widths), widths, strides, strict=False)
    return _with_head([layer for stage in stages for layer in _unit(*stage, kernel)], shape, 128, classes)


def lenet(shape: Shape, classes: int) -> nn.Module:
    layers = [nn.Conv2d(shape[0], 8, 5), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Conv2d(8, 16, 5), nn.MaxPool2d(2), nn.ReLU()]
    return _with_head(layers, shape, 128, classes)


def mlp(shape: Shape, classes: int) -> nn.Module:
    layers = [nn.Flatten(), nn.Linear(shape[0] * shape[1] * shape[2], 256), nn.ReLU()]
    return _with_head(layers, shape, 128, classes)


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


def residual(shape: Shape, classes: int) -> nn.Module:
    layers = [*_unit(shape[0], 16, 2), Residual(*_unit(16, 16)), *_unit(16, 32, 2), Residual(*_unit(32, 32))]
    return _with_head(layers, shape, 128, classes)


def mixer(shape: Shape, classes: int) -> nn.Module:
    """Patches of 4×4, mixed once across channels and once across space."""
    layers = [nn.Conv2d(shape[0], 16, 4, 4), nn.GELU(), Residual(*_unit(16, 16, kernel=1))]
    return _with_head([*layers, Residual(*_unit(16, 16))], shape, 128, classes)


def carlini(shape: Shape, classes: int, *, width: int, hidden: int) -> nn.Module:
    """Zhou et al., Table 1: 32 and 200 for MNIST; 64 and 256 for CIFAR-10 and for traffic signs."""
    layers: list[nn.Module] = []
    for before, after in ((shape[0], width), (width, 2 * width)):
        layers += [nn.Conv2d(before, after, 3), nn.ReLU(), nn.Conv2d(after, after, 3), nn.ReLU()]
        layers.append(nn.MaxPool2d(2))
    network = _with_head(layers, shape, hidden, hidden)
    network.insert(len(network) - 1, nn.Dropout(0.5)).extend([nn.ReLU(), nn.Linear(hidden, classes)])
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            # With no batch norm, torch's default scale leaves seven layers too weak to start learning.
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network
