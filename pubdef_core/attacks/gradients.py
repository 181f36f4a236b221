"""What attacks do to a gradient before they step along it."""

import torch
from torch import Tensor


def normalise(gradient: Tensor) -> Tensor:
    """N(g) = g / mean|g| for each image. A zero gradient stays zero."""
    return gradient / gradient.abs().mean((-3, -2, -1), keepdim=True).clamp_min(1e-35)


class Smoothing:
    """TI (Dong et al. 2019): a zero-padded 5×5 Gaussian on each channel.

    The kernel is an outer product, so it is two banded matrices, which beat a depthwise convolution.
    """

    def __init__(self, like: Tensor) -> None:
        self.rows, self.columns = (self._band(size, like.device) for size in like.shape[-2:])

    @staticmethod
    def _band(size: int, device: torch.device) -> Tensor:
        density = torch.exp(-(torch.linspace(-3, 3, 5, device=device) ** 2) / 2)
        offset = torch.arange(size, device=device) - torch.arange(size, device=device)[:, None]
        return (density / density.sum())[offset.clamp(-2, 2) + 2] * (offset.abs() <= 2)

    def __call__(self, gradient: Tensor) -> Tensor:
        return self.rows @ gradient @ self.columns
