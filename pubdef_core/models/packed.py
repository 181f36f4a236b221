"""A frozen convolution for x86 CPUs, with its weights laid out once for oneDNN in both directions."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VECTOR_WIDTH = 16
"""oneDNN computes this many output channels at once, however few are wanted."""


def can_pack(conv: nn.Conv2d, dtype: torch.dtype) -> bool:
    return (
        conv.weight.device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        and conv.groups == 1
        and conv.dilation == (1, 1)
        and conv.padding_mode == "zeros"
        and not isinstance(conv.padding, str)
        and all(len(set(pair)) == 1 for pair in (conv.kernel_size, conv.stride, conv.padding))
        and int(conv.padding[0]) < conv.kernel_size[0]
    )


class _Kernel:
    """A forward convolution whose weights are packed on first use."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> None:
        self.weight, self.bias = weight, bias
        self.geometry = ([padding] * 2, [stride] * 2, [1, 1], 1)

    def __call__(self, x: Tensor) -> Tensor:
        if not self.weight.is_mkldnn:
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, x.shape)
        return torch.ops.mkldnn._convolution_pointwise(
            x, self.weight, self.bias, *self.geometry, "none", [], ""
        )


def _tiled_transpose(weight: Tensor, stride: int, padding: int, tile: int) -> tuple[Tensor, int]:
    """Weights that give the input gradient of `tile`×`tile` pixels at once, as channels; and their padding.

    Along one axis dx[tile·i + a] = Σᵤ dy[(tile/stride)·i + u] · w[a + padding − stride·u].
    """
    size = weight.shape[-1]
    before = (size - 1 - padding) // stride
    offsets = torch.arange(-before, (tile - 1 + padding) // stride + 1)
    taps = torch.arange(tile)[:, None] + padding - stride * offsets
    taps = taps.where((taps >= 0) & (taps < size), size)  # Index `size` is the zero added below.
    spread = F.pad(weight, (0, 1, 0, 1))[:, :, taps[:, None, :, None], taps[None, :, None, :]]
    return spread.permute(1, 2, 3, 0, 4, 5).flatten(0, 2).contiguous(), before


class PackedConv(nn.Module):
    def __init__(self, conv: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = conv.weight.detach().to(dtype).contiguous(memory_format=torch.channels_last)
        self.stride, self.padding = conv.stride[0], int(conv.padding[0])
        bias = None if conv.bias is None else conv.bias.detach().to(dtype)
        self.kernel = _Kernel(self.weight, bias, self.stride, self.padding)
        self._transposed: _Kernel | None = None
        # A first layer has too few input channels to fill the vector unit, so its pixels go in tiles.
        fit = int((VECTOR_WIDTH / conv.in_channels) ** 0.5) if conv.in_channels <= 4 else 0
        self.tile = max(fit // self.stride, 1) * self.stride if fit and self.stride <= 2 else 0

    def forward(self, x: Tensor) -> Tensor:
        x = _channels_last(x.to(self.weight.dtype))
        return _Convolve.apply(x, self) if x.requires_grad else self.kernel(x)

    def input_gradient(self, dy: Tensor, shape: torch.Size) -> Tensor:
        if self.tile:
            return self._tiled_gradient(dy, shape)
        if self.stride > 1:
            x = torch.empty(shape, dtype=dy.dtype, memory_format=torch.channels_last)
            geometry = ([self.stride] * 2, [self.padding] * 2, [1, 1], False, [0, 0], 1)
            return torch.ops.aten.convolution_backward(
                dy, x, self.weight, None, *geometry, [True, False, False]
            )[0]
        if self._transposed is None:
            flipped = self.weight.transpose(0, 1).flip(2, 3)
            self._transposed = _Kernel(flipped, None, 1, self.weight.shape[-1] - 1 - self.padding)
        return self._transposed(dy)

    def _tiled_gradient(self, dy: Tensor, shape: torch.Size) -> Tensor:
        step = self.tile // self.stride
        if self._transposed is None:
            weight, before = _tiled_transpose(self.weight, self.stride, self.padding, self.tile)
            # oneDNN pads both sides alike. Whole extra tiles in front buy enough padding behind.
            unread = -(-(self.weight.shape[-1] - 1 - 2 * self.padding) // self.stride)
            self._extra = -(-max(unread + weight.shape[-1] - 1 - 2 * before, 0) // step)
            self._transposed = _Kernel(weight, None, step, before + self._extra * step)
        start = self._extra * self.tile
        pixels = F.pixel_shuffle(self._transposed(dy), self.tile)
        return pixels[..., start : start + shape[2], start : start + shape[3]]


def _channels_last(x: Tensor) -> Tensor:
    """With one channel both layouts hold the same bytes, and oneDNN goes by the strides alone."""
    x = x.contiguous(memory_format=torch.channels_last)
    _, channels, height, width = x.shape
    return x.as_strided(x.shape, (height * width, 1, width, 1)) if channels == 1 else x


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, conv: PackedConv) -> Tensor:
        ctx.conv, ctx.shape = conv, x.shape
        return conv.kernel(x)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return ctx.conv.input_gradient(_channels_last(dy), ctx.shape), None
