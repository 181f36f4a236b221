"""A smooth backward pass through ReLU, whose gradients transfer far better than the true ones.

A unit near its threshold may be off in the source and on in the target. So each ReLU keeps its output, and
passes a gradient back in proportion to sigmoid(x / w), as if by the chance that the unit is on.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

WIDTH = 0.65
"""w, in standard deviations of what reaches that ReLU in that channel."""
SAMPLE = 32
"""Images on which those deviations are measured."""
_RELUS = (F.relu, torch.relu, Tensor.relu, torch.ops.aten.relu.default)
_RELUS_IN_PLACE = (torch.relu_, Tensor.relu_, torch.ops.aten.relu_.default)


class _SmoothReLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, steepness: Tensor, in_place: bool) -> Tensor:
        context.save_for_backward((x * steepness).sigmoid_())
        if not in_place:
            return x.relu()
        context.mark_dirty(x)
        return x.relu_()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (gate,) = context.saved_tensors
        return gradient * gate, None, None


def _steepness(x: Tensor) -> Tensor:
    """1 / w for each channel, which is the second dimension of a feature map and otherwise the last."""
    channel = x.ndim - 1
    if x.ndim == 4:
        channel = 1
    others = [dimension for dimension in range(x.ndim) if dimension != channel]
    deviation = x.detach().float().std(others, correction=0, keepdim=True)
    return (WIDTH * deviation + 1e-6).reciprocal().to(x.dtype)


class SmoothBackward(TorchFunctionMode):
    """Runs a network with smoothed ReLUs, in modules, function calls and torch.export, but not TorchScript.

    Each ReLU's widths are measured once: on the first `SAMPLE` of the `images`, or else on the first batch.
    """

    def __init__(self, network: Callable[[Tensor], Tensor], images: Tensor | None = None) -> None:
        super().__init__()
        self.network = network
        self.steepness: dict[tuple[int, torch.Size], Tensor] = {}
        self.calls = 0
        if images is not None:
            with torch.no_grad():
                self(images[:SAMPLE])

    def __call__(self, x: Tensor) -> Tensor:
        self.calls = 0
        with self:
            return self.network(x)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _RELUS and func not in _RELUS_IN_PLACE:
            return func(*args, **kwargs)
        x = args[0] if args else kwargs["input"]
        self.calls += 1
        place = (self.calls, x.shape[1:])
        if place not in self.steepness:
            self.steepness[place] = _steepness(x)
        if not x.requires_grad:
            return func(*args, **kwargs)
        in_place = func in _RELUS_IN_PLACE or kwargs.get("inplace", False)
        return _SmoothReLU.apply(x, self.steepness[place], in_place)
