"""Faster forms of a model, each trusted only if its gradient agrees with the plain model's."""

import logging
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.attacks.objectives import log_cross_entropy
from pubdef_core.devices import is_out_of_memory, reduced_dtype, seeded
from pubdef_core.models.inference import InferenceCopy

PROBE_IMAGES = 4
SAME = 0.9
"""The mean cosine between two gradients from which they count as one."""
LEAST_AGREEMENT = 0.7
"""Below this mean cosine with the float32 gradient, bfloat16 is judged to blunt the attack."""
COMPILED_FORMS = 32
"""How many torch may keep, in place of its 8. All networks count together, and each takes a few."""
Forward = Callable[[Tensor], Tensor]


def _gradient(model: Forward, x: Tensor, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Away from `labels`, by default the model's own answers, which are returned too."""
    x = x.detach().clone().requires_grad_()
    with seeded(0, x.device), torch.enable_grad():
        logits = model(x)
        labels = logits.argmax(1) if labels is None else labels
        return torch.autograd.grad(log_cross_entropy(logits[None], labels).sum(), x)[0].flatten(1), labels


def _agreement(model: Forward, x: Tensor, exact: Tensor, labels: Tensor) -> float:
    """−1 where its forward or its backward pass fails."""
    try:
        cosines = F.cosine_similarity(_gradient(model, x, labels)[0], exact, eps=1e-30)
    except Exception as error:  # A kernel or a compiler may raise anything.
        if is_out_of_memory(error):
            raise
        return -1.0
    return float(cosines.nan_to_num(-1).mean())


def freeze(
    model: nn.Module, images: Tensor, precision: str, usual: int | None, depth: float | None
) -> InferenceCopy:
    """In bfloat16 if that keeps the gradient's direction, else rewritten in float32, else as it is."""
    copy = partial(InferenceCopy, model, images[:1], usual=usual, depth=depth)
    fast = copy(reduced_dtype(images.device, precision), check_gradient=True)
    if not fast.rewritten or images.is_meta or fast.no_gradient:
        return fast
    plain, probe = copy(torch.float32, rewrite=False), images[:PROBE_IMAGES]
    exact = _gradient(plain, probe)
    if (agreement := _agreement(fast, probe, *exact)) >= SAME:
        return fast
    if fast.dtype == torch.float32 or _agreement(rewritten := copy(torch.float32), probe, *exact) < SAME:
        return plain
    return fast if agreement >= (LEAST_AGREEMENT if precision == "auto" else 0) else rewritten


class Compiled:
    """Compiled for the first size of batch, and for any size once a second one comes.

    Each size is checked on first use, since the compiler may give it a form of its own. One failure ends it.
    """

    def __init__(self, eager: InferenceCopy) -> None:
        self.eager = eager
        self.checked: set[int] = set()
        self.run: Forward = torch.compile(eager)

    def __call__(self, x: Tensor) -> Tensor:
        with torch._dynamo.config.patch(recompile_limit=COMPILED_FORMS):
            if self.run is not self.eager and len(x) not in self.checked:
                self._check(x)
            return self.run(x)

    def _check(self, x: Tensor) -> None:
        if _agreement(self.run, x, *_gradient(self.eager, x)) < SAME:
            logging.getLogger(__name__).warning("The compiled model fails or differs, and is not used.")
            self.run = self.eager
        self.checked.add(len(x))
