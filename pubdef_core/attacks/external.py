"""Attacks that run another's code: a user's function, and AutoAttack."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core.attacks.settings import AttackSpec, require_autoattack
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.errors import PubDefError

AttackFunction = Callable[..., Any]
"""From a model, images, labels, epsilon and the attack's `options` to attacked images."""


class Source(nn.Module):
    """The source as the plain module that other libraries expect. Each call draws its weight noise anew."""

    def __init__(self, source: Surrogate, generator: torch.Generator) -> None:
        super().__init__()
        self.source, self.members = source, nn.ModuleList(source.members)
        self.generator = generator
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        self.source.redraw(self.generator)
        return self.source(x)


def run_function(
    function: AttackFunction,
    attack: AttackSpec,
    source: Surrogate,
    x: Tensor,
    y: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """Its images, not yet held to the budget."""
    model = Source(source, generator)

    def batch(rows: slice) -> Tensor:
        with torch.enable_grad():
            made = function(model, x[rows].clone(), y[rows].clone(), attack.epsilon, **attack.options or {})
        if not isinstance(made, Tensor | np.ndarray) or made.shape != x[rows].shape:
            found = f"shape {tuple(made.shape)}" if hasattr(made, "shape") else f"a {type(made).__name__}"
            raise PubDefError(
                f"The attack '{attack.name}' must return images of shape {tuple(x[rows].shape)}, not {found}."
            )
        images = torch.as_tensor(made).detach()
        if not images.is_floating_point() or not images.isfinite().all():
            found = "NaN or infinite pixels" if images.is_floating_point() else str(images.dtype)
            raise PubDefError(f"The attack '{attack.name}' must return floats in [0, 1], not {found}.")
        return images.to(x)

    return torch.cat(source.batcher.map(batch, len(x)))


class Rounded(Source):
    """AutoAttack stops at an image's first mistake, which must still be one when it is stored in 8 bits."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x + ((x * 255).round() / 255 - x).detach())


def autoattack(
    attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor, seed: int, generator: torch.Generator
) -> Tensor:
    """Its standard version, or for a model with several answers to an image the one for random models."""
    require_autoattack()
    from pyautoattack import AutoAttack

    classes = source.members[0].classes
    library = AutoAttack(
        Rounded(source, generator),
        norm="L2" if attack.norm else "Linf",
        eps=attack.threat.radius,
        seed=seed % 2**31,
        version="standard" if source.answers_alike(x) else "rand",
        device=x.device,
    )
    library.apgd_targeted.n_target_classes = library.fab.n_target_classes = min(9, classes - 1)
    # The DLR loss needs three classes, and its targeted form four.
    needs = {"apgd-dlr": 3, "apgd-t": 4}
    library.attacks_to_run = [name for name in library.attacks_to_run if classes >= needs.get(name, 2)]

    def batch(rows: slice) -> Tensor:
        with torch.enable_grad():
            return library.run_standard_evaluation(x[rows], y[rows], batch_size=len(x))[0]

    return torch.cat(source.batcher.map(batch, len(x)))
