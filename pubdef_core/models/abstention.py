"""A model that may refuse to answer, by a named answer or below a confidence.

A refusal is stored as a negative class: the bitwise complement of what the model would have answered.
"""

import math
import re

import numpy as np
import torch
from torch import Tensor

from pubdef_core.errors import PubDefError
from pubdef_core.models.labels import Classes
from pubdef_core.study.data import Task
from pubdef_core.study.models import Abstention, ModelSpec

NO_CLASS = 1_000_000
"""What a model would have answered, where all that it says is that it refuses."""
NEEDS_SCORES = (
    "'abstain_below' needs the model's scores, and it answers with labels alone. If it applies the threshold "
    "itself, give its answer for a refusal as 'abstain_answer'."
)


def as_label(answer: str | None) -> int | None:
    return int(answer) if answer and re.fullmatch(r"-?\d+", answer) else None


def with_refusal(classes: Classes, answer: str | None, task: Task) -> Classes:
    """The names of all the model's outputs. A refusal that they lack comes last, or at its own number."""
    if answer in task.classes:
        raise PubDefError(f"'abstain_answer' is '{answer}', which is one of the data's classes.")
    if answer is None or classes == "imagenet" or answer in (classes or ()):
        return classes
    is_unnamed = not classes or classes == [f"LABEL_{number}" for number in range(len(classes))]
    names = list(task.classes if is_unnamed else classes or ())
    label = as_label(answer)
    names.insert(label if label is not None and label >= 0 else len(names), answer)
    return names


def rule_of(spec: ModelSpec, classes: Classes, outputs: int | None = None) -> Abstention | None:
    """`classes` are those `with_refusal`. A network shows how many `outputs` it has, and a function not."""
    answer = spec.abstain_answer
    if answer is None and spec.abstain_below is None:
        return None
    output = classes.index(answer) if answer is not None and isinstance(classes, list) else None
    if answer is not None and outputs and (output is None or len(classes or ()) != outputs):
        raise PubDefError(
            f"The model has {outputs} outputs, and none is left to mean '{answer}'. Correct "
            "'abstain_answer', or give the model 'classes': a name for each output, in order."
        )
    return Abstention(answer=answer, below=spec.abstain_below, output=output, outputs=outputs)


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
    """From (image, output) scores, on the scale of logits, to classes and refusals."""
    top = scores.argmax(-1)
    refused = torch.zeros_like(top, dtype=torch.bool)
    if rule.output is not None:
        refused |= top == rule.output
    if rule.below:
        refused |= _log_odds(scores, top, sigmoids) < _logit(rule.below)
    return torch.where(refused, ~top, top).int()


def lead_of_wrong(logits: Tensor, labels: Tensor, rule: Abstention, *, sigmoids: bool) -> Tensor:
    """By how much the likeliest wrong class clears all that keeps it from being the answer, in logits.

    It is positive just where the model answers wrongly and does not refuse. `logits` is (..., image, output).
    """
    outputs = torch.arange(logits.shape[-1], device=logits.device)
    is_label = outputs == labels[:, None]
    harmless = is_label if rule.output is None else is_label | (outputs == rule.output)
    highest, wrong = logits.masked_fill(harmless, -torch.inf).max(-1)
    leads = [highest - logits.masked_fill(~is_label, 0).sum(-1)]
    if rule.output is not None:
        leads.append(highest - logits[..., rule.output])
    if rule.below:
        leads.append(_log_odds(logits, wrong, sigmoids) - _logit(rule.below))
    each = torch.stack(leads)
    # Every shortfall counts, and not just the largest, which may be flat until another is made up.
    return each.clamp(max=0).sum(0) + each.amin(0).clamp(min=0)
