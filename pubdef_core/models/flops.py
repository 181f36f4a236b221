"""Counts the arithmetic in a network's convolutions and matrix products."""

from collections.abc import Callable

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def count_gflop(build: Callable[[], nn.Module], shape: tuple[int, ...], device: str = "meta") -> float:
    """Count the GFLOP of one image's forward pass. A multiplication and its addition count as two.

    The meta device needs neither memory nor time.
    """
    with torch.device(device):
        network = build().eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, *shape))
    return float(counter.get_total_flops()) / 1e9
