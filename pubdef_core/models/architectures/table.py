"""The names of the architectures, each with its module, function and options. It imports no torch."""

import re
from typing import Any

TIMM_PREFIX = "timm/"

ARCHITECTURES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "convnet": ("small", "convnet", {"widths": (16, 32, 32, 64), "strides": (1, 2, 1, 2)}),
    "convnet-2": ("small", "convnet", {"widths": (16, 32), "strides": (2, 2)}),
    "convnet-3": ("small", "convnet", {"widths": (16, 32, 32), "strides": (2, 2, 1)}),
    "convnet-5x5": ("small", "convnet", {"widths": (16, 16), "strides": (2, 2), "kernel": 5}),
    "convnet-deep": ("small", "convnet", {"widths": (16, 16, 16, 32, 32), "strides": (2, 2, 1, 2, 1)}),
    "lenet": ("small", "lenet", {}),
    "mlp": ("small", "mlp", {}),
    "resnet-tiny": ("small", "residual", {}),
    "mixer-tiny": ("small", "mixer", {}),
    "airbench-narrow": ("airbench", "airbench", {"widths": (32, 96, 192)}),
    "airbench": ("airbench", "airbench", {"widths": (64, 256, 256)}),
    "carlini-mnist": ("small", "carlini", {"width": 32, "hidden": 200}),
    "carlini": ("small", "carlini", {"width": 64, "hidden": 256}),
    "wrn-16-4": ("wide_resnet", "wide_resnet", {"depth": 16, "width": 4}),
    "wrn-28-10": ("wide_resnet", "wide_resnet", {"depth": 28, "width": 10}),
    "wrn-34-10": ("wide_resnet", "wide_resnet", {"depth": 34, "width": 10}),
    "resnet18": ("standard", "resnet", {"depth": 18}),
    "resnet50": ("standard", "resnet", {"depth": 50}),
    "senet18": ("standard", "senet18", {}),
    "densenet121": ("standard", "densenet121", {}),
    "inception-v3": ("standard", "inception_v3", {}),
    "convmixer": ("standard", "convmixer", {"width": 256, "depth": 8, "kernel": 5, "patch": 2}),
    "resnet20": ("cifar_resnet", "cifar_resnet", {"depth": 20}),
    "resnet32": ("cifar_resnet", "cifar_resnet", {"depth": 32}),
    "resnet44": ("cifar_resnet", "cifar_resnet", {"depth": 44}),
    "resnet56": ("cifar_resnet", "cifar_resnet", {"depth": 56}),
    "resnet20-bandlimited": ("cifar_resnet", "cifar_resnet", {"depth": 20, "publisher": "bandlimited"}),
    "resnet2b": ("verifiable", "plain_resnet", {"width": 8, "stages": 1}),
    "resnet4b": ("verifiable", "plain_resnet", {"width": 16, "stages": 2}),
    "cifar-small": ("verifiable", "cifar_small", {}),
}


def is_own(name: str) -> bool:
    """Whether it is a user's, as `FILE.py:NAME`."""
    return bool(re.fullmatch(r".+\.py(@\w+)?:\w+", name))
