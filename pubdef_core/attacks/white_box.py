"""PGD on a target itself, where an image that is wrong needs no more steps or restarts."""

import math

import torch
from torch import Tensor

from pubdef_core.attacks.budget import around
from pubdef_core.attacks.loop import GradientAscent
from pubdef_core.attacks.objectives import Aim, on_logits, past_refusal
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.models.settings import Abstention

MARGIN = 0.5
"""In logits. An image stops only when it is wrong by more than bfloat16 could account for."""


def until_wrong(
    attack: AttackSpec,
    source: Surrogate,
    x: Tensor,
    y: Tensor,
    generator: torch.Generator,
    abstention: Abstention | None = None,
) -> tuple[Tensor, Tensor]:
    """The attacked images, and which of them had no gradient. `source` has no randomness, and one vote.

    Against a model that abstains, a refusal is not wrong. If that one is random, its mean over draws counts.
    """
    assert attack.steps and attack.step_size
    # Some class has a probability of 1/C or more, so past this cross-entropy it leads the label by MARGIN.
    enough = math.log(math.log(source.members[0].classes) + MARGIN)
    if abstention:
        enough = MARGIN
    best, highest, moved = x.clone(), torch.full_like(x[:, 0, 0, 0], -math.inf), torch.zeros_like(y).bool()

    def ascent(rows: Tensor) -> GradientAscent:
        if abstention:
            sigmoids = any(way.sigmoids for way in source.members[0].conventions)
            objective = past_refusal(source.outputs, y[rows], abstention, sigmoids=sigmoids)
            return GradientAscent(objective, source.batcher)
        return GradientAscent(on_logits("cross-entropy", source.outputs, [Aim(y[rows])]), source.batcher)

    def keep(rows: Tensor, images: Tensor) -> None:
        rounded = around(x[rows], attack.threat).quantise(images)
        loss = ascent(rows).loss(rounded)
        better = loss > highest[rows]
        best[rows[better]], highest[rows[better]] = rounded[better], loss[better]

    for _ in range(attack.restarts):
        current = around(x, attack.threat).start(generator)
        for _ in range(attack.steps):
            if not len(rows := (highest <= enough).nonzero()[:, 0]):
                return best, ~moved
            gradient, loss = ascent(rows).gradient(current[rows])
            moved[rows] |= gradient.flatten(1).abs().amax(1) > 0
            if len(wrong := rows[loss > enough]):
                keep(wrong, current[wrong])
            budget = around(x[rows], attack.threat)
            current[rows] = budget.project(current[rows] + attack.step_size * budget.steepest(gradient))
        if len(rows := (highest <= enough).nonzero()[:, 0]):
            keep(rows, current[rows])
    return best, ~moved
