"""Objectives on logits. Each gives one value for each image, which an attack tries to raise."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pubdef_core.errors import PubDefError
from pubdef_core.models.abstention import lead_of_wrong
from pubdef_core.models.settings import Abstention

Objective = Callable[[Tensor, slice], Tensor]
"""Takes the (copy, image, C, H, W) views of some rows of the block, and gives a value for each image."""


class Aim(NamedTuple):
    """Move away from `labels` with a positive weight, and toward them with a negative one."""

    labels: Tensor
    weight: float = 1.0


def _split(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The label's logit, and all logits with the label's at −∞."""
    index = labels.expand(logits.shape[:-1])[..., None]
    return logits.gather(-1, index)[..., 0], logits.scatter(-1, index, -torch.inf)


def log_odds_against(logits: Tensor, labels: Tensor) -> Tensor:
    """log((1 − p_y) / p_y), which unlike p_y never rounds to a constant."""
    own, others = _split(logits, labels)
    return others.logsumexp(-1) - own


def log_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The logarithm of the cross-entropy summed over views; `logits` is (view, image, class).

    Its gradient points exactly where the cross-entropy's does, but it cannot underflow: a confident model's
    p_y rounds to 1, and plain cross-entropy then leaves the attack standing still.
    """
    odds = log_odds_against(logits, labels)
    return odds.where(odds < -15, F.softplus(odds.clamp_min(-15)).log()).logsumexp(0)


def dlr(logits: Tensor, labels: Tensor) -> Tensor:
    """Croce and Hein 2020, Eq. 6: −(z_y − max_{i≠y} zᵢ) / (z₍₁₎ − z₍₃₎), averaged over views."""
    if logits.shape[-1] < 3:
        raise PubDefError("apgd-dlr needs at least 3 classes. Use apgd-ce.")
    own, others = _split(logits, labels)
    top = logits.topk(3).values
    return (-(own - others.amax(-1)) / (top[..., 0] - top[..., 2] + 1e-12)).mean(0)


def targeted_dlr(logits: Tensor, targets: Tensor) -> Tensor:
    """Divide by the spread of all logits, since plain DLR is flat once the target ranks third."""
    own, others = _split(logits, targets)
    return ((others.amax(-1) - own) / (logits.std(-1) + 1e-12)).mean(0)


def logit(logits: Tensor, labels: Tensor) -> Tensor:
    """−z_y, averaged over views. Unlike cross-entropy, it goes on rising once a target is reached."""
    return -_split(logits, labels)[0].mean(0)


class Loss(NamedTuple):
    away: Callable[[Tensor, Tensor], Tensor]
    """It is raised, to move away from a label."""
    towards: Callable[[Tensor, Tensor], Tensor]
    """It is lowered, to move towards a target."""


LOSSES = {
    "cross-entropy": Loss(log_cross_entropy, log_cross_entropy),
    "dlr": Loss(dlr, targeted_dlr),
    "logit": Loss(log_cross_entropy, logit),
}


def _logits_of(outputs: Callable[[Tensor], Tensor], views: Tensor) -> Tensor:
    """Run the model on all views. The result is (view, image, class), with a view for each output too."""
    logits = outputs(views.flatten(0, 1))
    return logits.reshape(-1, views.shape[1], logits.shape[-1])


def on_logits(loss: str, outputs: Callable[[Tensor], Tensor], aims: list[Aim]) -> Objective:
    """Build an objective from a loss. `outputs` gives (output, image, class) logits, whose losses add up."""

    def measure(logits: Tensor, aim: Aim, rows: slice) -> Tensor:
        function = LOSSES[loss].away if aim.weight > 0 else LOSSES[loss].towards
        return aim.weight * function(logits, aim.labels[rows])

    def objective(views: Tensor, rows: slice) -> Tensor:
        logits = _logits_of(outputs, views)
        return torch.stack([measure(logits, aim, rows) for aim in aims]).sum(0)

    return objective


def past_refusal(
    outputs: Callable[[Tensor], Tensor], labels: Tensor, rule: Abstention, *, sigmoids: bool
) -> Objective:
    """Build an objective that seeks a wrong answer, where cross-entropy would settle for a refusal."""

    def objective(views: Tensor, rows: slice) -> Tensor:
        return lead_of_wrong(_logits_of(outputs, views), labels[rows], rule, sigmoids=sigmoids).mean(0)

    return objective


def wrong_labels(rule: str, logits: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """Choose a class other than the label for each image, by the source's `logits` on the clean image."""
    if rule == "random":
        logits = torch.rand(logits.shape, generator=generator, device=logits.device)
    elif rule == "least-likely":
        logits = -logits
    _, others = _split(logits, labels)
    return others.argmax(-1)
