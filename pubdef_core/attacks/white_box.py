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
    """Run PGD on each image until it is wrong. Return the attacked images, and which had no gradient.

    `source` has one output and is not random, unless it abstains: then its mean over draws counts, and a
    refusal does not count as wrong.
    """
    assert attack.steps and attack.step_size
    # Some class has a probability of 1/C or more, so past this cross-entropy it leads the label by MARGIN.
    enough = math.log(math.log(source.members[0].classes) + MARGIN)
    if abstention:
        enough = MARGIN
    best = x.clone()
    highest = torch.full_like(x[:, 0, 0, 0], -math.inf)
    moved = torch.zeros_like(y).bool()

    def still_right() -> Tensor:
        return (highest <= enough).nonzero()[:, 0]

    def ascent(rows: Tensor) -> GradientAscent:
        if abstention:
            sigmoids = any(way.sigmoids for way in source.members[0].conventions)
            objective = past_refusal(source.outputs, y[rows], abstention, sigmoids=sigmoids)
            return GradientAscent(objective, source.batcher)
        return GradientAscent(on_logits("cross-entropy", source.outputs, [Aim(y[rows])]), source.batcher)

    def keep_if_better(rows: Tensor, images: Tensor) -> None:
        if not len(rows):
            return
        rounded = around(x[rows], attack.threat).quantise(images[rows])
        loss = ascent(rows).loss(rounded)
        better = loss > highest[rows]
        best[rows[better]] = rounded[better]
        highest[rows[better]] = loss[better]

    for _ in range(attack.restarts):
        current = around(x, attack.threat).start(generator)
        for _ in range(attack.steps):
            rows = still_right()
            if not len(rows):
                return best, ~moved
            gradient, loss = ascent(rows).gradient(current[rows])
            moved[rows] |= gradient.flatten(1).abs().amax(1) > 0
            keep_if_better(rows[loss > enough], current)
            budget = around(x[rows], attack.threat)
            current[rows] = budget.project(current[rows] + attack.step_size * budget.steepest(gradient))
        keep_if_better(still_right(), current)
    return best, ~moved
