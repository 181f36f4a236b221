"""Attacks that run other people's code: a user's function, and AutoAttack."""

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
        self.source = source
        self.members = nn.ModuleList(source.members)
        self.generator = generator
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        self.source.redraw(self.generator)
        return self.source(x)


def _checked_images(made: Any, shape: torch.Size, name: str) -> Tensor:
    """Convert what a user's attack returned to a tensor, and refuse anything but finite floats of `shape`."""
    wanted = f"The attack '{name}' must return"
    if not hasattr(made, "shape"):
        raise PubDefError(f"{wanted} images of shape {tuple(shape)}, not a {type(made).__name__}.")
    if not isinstance(made, Tensor | np.ndarray) or made.shape != shape:
        raise PubDefError(f"{wanted} images of shape {tuple(shape)}, not shape {tuple(made.shape)}.")
    images = torch.as_tensor(made).detach()
    if not images.is_floating_point():
        raise PubDefError(f"{wanted} floats in [0, 1], not {images.dtype}.")
    if not images.isfinite().all():
        raise PubDefError(f"{wanted} floats in [0, 1], not NaN or infinite pixels.")
    return images


def run_function(
    function: AttackFunction,
    attack: AttackSpec,
    source: Surrogate,
    x: Tensor,
    y: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """Call a user's attack in batches. The images that it returns are not yet held to the budget."""
    model = Source(source, generator)

    def batch(rows: slice) -> Tensor:
        with torch.enable_grad():
            made = function(model, x[rows].clone(), y[rows].clone(), attack.epsilon, **attack.options or {})
        return _checked_images(made, x[rows].shape, attack.name).to(x)

    return torch.cat(source.batcher.map(batch, len(x)))


class Rounded(Source):
    """The source behind a rounding to 8 bits, so that a mistake that AutoAttack finds survives storing."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x + ((x * 255).round() / 255 - x).detach())


def autoattack(
    attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor, seed: int, generator: torch.Generator
) -> Tensor:
    """Run AutoAttack's standard version, or its `rand` version if an image gets several answers."""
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
    targets = min(9, classes - 1)
    library.apgd_targeted.n_target_classes = targets
    library.fab.n_target_classes = targets
    # The DLR loss needs three classes, and its targeted form four.
    needs = {"apgd-dlr": 3, "apgd-t": 4}
    library.attacks_to_run = [name for name in library.attacks_to_run if classes >= needs.get(name, 2)]

    def batch(rows: slice) -> Tensor:
        with torch.enable_grad():
            return library.run_standard_evaluation(x[rows], y[rows], batch_size=len(x))[0]

    return torch.cat(source.batcher.map(batch, len(x)))
