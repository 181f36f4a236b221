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
"""How many compiled graphs torch may keep, in place of its 8. Each network takes a few, and all add up."""
Forward = Callable[[Tensor], Tensor]


def _gradient(model: Forward, x: Tensor, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the loss's gradient and the labels that it used, which are by default the model's answers."""
    x = x.detach().clone().requires_grad_()
    with seeded(0, x.device), torch.enable_grad():
        logits = model(x)
        if labels is None:
            labels = logits.argmax(1)
        (gradient,) = torch.autograd.grad(log_cross_entropy(logits[None], labels).sum(), x)
    return gradient.flatten(1), labels


def _agreement(model: Forward, x: Tensor, exact: Tensor, labels: Tensor) -> float:
    """The mean cosine of the model's gradient with the `exact` one, or −1 if the model fails."""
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
    """Make the fastest copy that keeps the gradient's direction: in bfloat16, in float32, or unchanged."""
    copy = partial(InferenceCopy, model, images[:1], usual=usual, depth=depth)
    fast = copy(reduced_dtype(images.device, precision), check_gradient=True)
    if not fast.rewritten or images.is_meta or fast.no_gradient:
        return fast
    plain = copy(torch.float32, rewrite=False)
    probe = images[:PROBE_IMAGES]
    exact, labels = _gradient(plain, probe)
    agreement = _agreement(fast, probe, exact, labels)
    if agreement >= SAME:
        return fast
    if fast.dtype == torch.float32:
        return plain
    rewritten = copy(torch.float32)
    if _agreement(rewritten, probe, exact, labels) < SAME:
        return plain
    # The difference is bfloat16's alone. More of it is accepted where bfloat16 was asked for.
    least = LEAST_AGREEMENT if precision == "auto" else 0
    if agreement >= least:
        return fast
    return rewritten


class Compiled:
    """A model under `torch.compile`, which falls back on the eager model for good if a check fails.

    The gradient is checked at each new batch size, since the compiler may give that size a graph of its own.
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
