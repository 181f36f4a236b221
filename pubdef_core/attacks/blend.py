"""Attacks made from other attacks' perturbations, with no model: reversed, shrunken and mixed."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pubdef_core import devices
from pubdef_core.attacks.budget import around
from pubdef_core.study.attacks import AttackSpec

PATCHES = 4
"""`patches` cuts the image into this many along each side."""


def blend(attack: AttackSpec, x: Tensor, parts: Sequence[Tensor], seed: int) -> Tensor:
    """`parts` are the attacked versions of the block `x`, in the order of `attack.of`."""
    budget = around(x, attack.threat)
    weights = x.new_tensor(list(attack.of.values()))
    deltas = torch.stack(list(parts)) - x
    if attack.combine in ("sum", "sign"):
        total = (weights.view(-1, 1, 1, 1, 1) * deltas).sum(0)
        if attack.combine == "sign":  # Where the parts cancel, the first one decides.
            total = (total + 1e-3 * weights[0] * deltas[0]).sign()
        return budget.quantise(x + total)
    # Each pixel or patch takes one part whole, drawn by the weights' sizes.
    cells = (len(x), 1, *(x.shape[-2:] if attack.combine == "pixels" else (PATCHES, PATCHES)))
    lots = torch.rand(cells, generator=devices.generator(x.device, seed), device=x.device)
    thresholds = (weights.abs().cumsum(0) / weights.abs().sum())[:-1]
    chosen = torch.bucketize(F.interpolate(lots, x.shape[-2:]), thresholds).expand_as(x)
    return budget.quantise(x + weights.sign()[chosen] * deltas.gather(0, chosen[None])[0])
