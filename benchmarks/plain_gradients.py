"""Gradients that transfer better: each ReLU keeps its output, and passes gradients back through a sigmoid.

A unit near its threshold may be off in a source and on in the target. The sigmoid stands for the chance
that it is on, so one pass gives something like the mean gradient of many similar networks.
"""

from typing import Any

import torch
from torch import Tensor, nn


class SigmoidGate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, width: Tensor) -> Tensor:
        context.save_for_backward((x / width).sigmoid_())
        return x.relu()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (gate,) = context.saved_tensors
        return gradient * gate, None


def channel_deviations(x: Tensor) -> Tensor:
    """Each channel's standard deviation over the batch. A ninth of a large feature map is enough."""
    if x.ndim == 4 and x.shape[-1] > 4:
        x = x[:, :, ::3, ::3]
    others = [0, *range(2, x.ndim)]
    return (x - x.mean(others, keepdim=True)).square().mean(others, keepdim=True).sqrt()


class SmoothBackwardReLU(nn.Module):
    def __init__(self, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing

    def forward(self, x: Tensor) -> Tensor:
        width = self.smoothing * channel_deviations(x.detach()) + 1e-6
        return SigmoidGate.apply(x, width)


def smooth_relus(model: nn.Module, smoothing: float) -> None:
    """Replace each `nn.ReLU`. `smoothing` is the sigmoid's width, in standard deviations of its channel."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.ReLU):
                setattr(parent, name, SmoothBackwardReLU(smoothing))
