"""The architectures that a study can name: module under `models/architectures`, function and options."""

from typing import Annotated, Any

from pydantic import AfterValidator

from pubdef_core.errors import suggest

TIMM_PREFIX = "timm/"

ARCHITECTURES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "convnet": ("small", "convnet", {"widths": (16, 32, 32, 64), "strides": (1, 2, 1, 2)}),
    "convnet-3": ("small", "convnet", {"widths": (16, 32, 64), "strides": (2, 1, 2)}),
    "convnet-wide": ("small", "convnet", {"widths": (32, 64), "strides": (2, 2), "kernel": 5}),
    "convnet-deep": ("small", "convnet", {"widths": (16, 16, 32, 32, 32), "strides": (2, 1, 2, 1, 1)}),
    "lenet": ("small", "lenet", {}),
    "mlp": ("small", "mlp", {}),
    "resnet-tiny": ("small", "residual", {}),
    "mixer-tiny": ("small", "mixer", {}),
    "carlini-mnist": ("small", "carlini", {"width": 32, "hidden": 200}),
    "carlini": ("small", "carlini", {"width": 64, "hidden": 256}),
}


def _check(name: str) -> str:
    if name not in ARCHITECTURES and not name.startswith(TIMM_PREFIX):
        raise ValueError(
            f"unknown architecture '{name}'. {suggest(name, ARCHITECTURES)} Any timm model works as timm/NAME"
        )
    return name


Architecture = Annotated[str, AfterValidator(_check)]
