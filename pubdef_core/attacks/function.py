"""An attack from a user's file: `(model, images, labels, epsilon, **options) -> images`."""

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.errors import PubDefError
from pubdef_core.models.hubs.code import own_function
from pubdef_core.study.attacks import AttackSpec


class Source(nn.Module):
    """The source as the plain module that other libraries expect."""

    def __init__(self, source: Surrogate) -> None:
        super().__init__()
        self.source, self.members = source, nn.ModuleList(source.members)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return self.source(x)


def run_function(attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor) -> Tensor:
    """Its images, not yet held to the budget."""
    function, model = own_function(str(attack.function)), Source(source)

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
