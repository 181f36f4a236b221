"""A model that may refuse to answer, by a named answer or below a confidence.

A refusal is stored as a negative class: the bitwise complement of what the model would have answered.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pubdef_core.models.settings import Abstention

NO_CLASS = 1_000_000
"""The class behind a refusal, where the model says nothing but that it refuses."""
NEEDS_SCORES = (
    "'abstain_below' needs the model's scores, and it answers with labels alone. If it applies the threshold "
    "itself, give its answer for a refusal as 'abstain_answer'."
)


def top_classes(predicted: np.ndarray) -> np.ndarray:
    """What a model would have answered with no threshold."""
    return np.where(predicted < 0, ~predicted, predicted)


def _log_odds(scores: Tensor, chosen: Tensor, sigmoids: bool) -> Tensor:
    """log(p / (1 − p)) of each image's `chosen` output. Unlike p, it never rounds to a constant."""
    own = scores.gather(-1, chosen[..., None])[..., 0]
    if sigmoids:
        return own
    return own - scores.scatter(-1, chosen[..., None], -torch.inf).logsumexp(-1)


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def answers_of(scores: Tensor, rule: Abstention, *, sigmoids: bool) -> Tensor:
    """Turn (image, output) scores, on the scale of logits, into classes and refusals."""
    top = scores.argmax(-1)
    refused = torch.zeros_like(top, dtype=torch.bool)
    if rule.output is not None:
        refused |= top == rule.output
    if rule.below:
        refused |= _log_odds(scores, top, sigmoids) < _logit(rule.below)
    return torch.where(refused, ~top, top).int()


def lead_of_wrong(logits: Tensor, labels: Tensor, rule: Abstention, *, sigmoids: bool) -> Tensor:
    """Measure, in logits, by how much the likeliest wrong class beats the label and any refusal.

    It is positive just where the model answers wrongly and does not refuse. `logits` is (..., image, output).
    """
    outputs = torch.arange(logits.shape[-1], device=logits.device)
    is_label = outputs == labels[:, None]
    harmless = is_label
    if rule.output is not None:
        harmless = is_label | (outputs == rule.output)
    highest, wrong = logits.masked_fill(harmless, -torch.inf).max(-1)
    leads = [highest - logits.masked_fill(~is_label, 0).sum(-1)]
    if rule.output is not None:
        leads.append(highest - logits[..., rule.output])
    if rule.below:
        leads.append(_log_odds(logits, wrong, sigmoids) - _logit(rule.below))
    each = torch.stack(leads)
    # Every shortfall counts, and not just the largest, which may be flat until another is made up.
    return each.clamp(max=0).sum(0) + each.amin(0).clamp(min=0)
