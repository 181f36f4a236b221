"""Keeps gradients channels-last. On a CPU, a ReLU's backward pass over two layouts is 30 times slower."""

from typing import Any

import torch
from torch import Tensor, nn


def _convert_gradient(_: nn.Module, inputs: tuple[Any, ...]) -> None:
    x = inputs[0] if inputs else None
    if isinstance(x, Tensor) and x.requires_grad and x.ndim == 4 and not x.is_contiguous():
        x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))


def keep_gradients_channels_last(model: nn.Module, device: torch.device) -> None:
    """A network's head hands its gradient back channels-first, whatever the layout of its input."""
    if device.type != "cpu":
        return
    for module in model.modules():
        if isinstance(module, nn.AdaptiveAvgPool2d | nn.Flatten):
            module.register_forward_pre_hook(_convert_gradient)
