"""ImageNet architectures, mostly from torchvision and timm. On small images, stems keep the resolution."""

from torch import nn

from pubdef_core.models.architectures.small import Residual, Shape

SMALL_SIDE = 64


def _stem(shape: Shape, width: int) -> tuple[nn.Module, nn.Module]:
    """The first convolution and the pooling after it."""
    if min(shape[1:]) <= SMALL_SIDE:
        return nn.Conv2d(shape[0], width, 3, 1, 1, bias=False), nn.Identity()
    return nn.Conv2d(shape[0], width, 7, 2, 3, bias=False), nn.MaxPool2d(3, 2, 1)


def resnet(shape: Shape, classes: int, *, depth: int) -> nn.Module:
    from torchvision.models import get_model

    network = get_model(f"resnet{depth}", num_classes=classes)
    network.conv1, network.maxpool = _stem(shape, 64)
    return network


def senet18(shape: Shape, classes: int) -> nn.Module:
    import timm

    network = timm.create_model("seresnet18", num_classes=classes)
    network.conv1, network.maxpool = _stem(shape, 64)
    return network


def densenet121(shape: Shape, classes: int) -> nn.Module:
    """It keeps its first pooling, as huyvnphan's checkpoint does."""
    from torchvision import models

    network = models.densenet121(num_classes=classes)
    network.features.conv0 = _stem(shape, 64)[0]
    return network


def inception_v3(shape: Shape, classes: int) -> nn.Module:
    """At 32 pixels, the blocks start where an ImageNet image has shrunk to 35."""
    import timm

    network = timm.create_model("inception_v3", in_chans=shape[0], num_classes=classes)
    if min(shape[1:]) <= SMALL_SIDE:
        network.Conv2d_1a_3x3 = timm.layers.ConvNormAct(
            shape[0], 192, 3, padding=1, norm_kwargs={"eps": 1e-3}
        )
        _skip(network, "Conv2d_2a_3x3", "Conv2d_2b_3x3", "Pool1", "Conv2d_3b_1x1", "Conv2d_4a_3x3", "Pool2")
    return network


def _skip(network: nn.Module, *layers: str) -> None:
    for layer in layers:
        network.register_module(layer, nn.Identity())


def convmixer(shape: Shape, classes: int, *, width: int, depth: int, kernel: int, patch: int) -> nn.Module:
    """Trockman and Kolter: patches, then depthwise and pointwise convolutions in turn."""

    def activated(convolution: nn.Module) -> list[nn.Module]:
        return [convolution, nn.GELU(), nn.BatchNorm2d(width)]

    layers = activated(nn.Conv2d(shape[0], width, patch, patch))
    for _ in range(depth):
        spatial = Residual(*activated(nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width)))
        layers.append(nn.Sequential(spatial, *activated(nn.Conv2d(width, width, 1))))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))
