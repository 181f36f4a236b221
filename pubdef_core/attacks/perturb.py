"""From an attack's settings to its images: assembles the parts and runs them on one block."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pubdef_core import devices
from pubdef_core.attacks.budget import Box, uniform
from pubdef_core.attacks.carlini_wagner import carlini_wagner
from pubdef_core.attacks.features import on_features
from pubdef_core.attacks.gradients import Smoothing
from pubdef_core.attacks.loop import GradientAscent
from pubdef_core.attacks.objectives import Aim, on_logits, wrong_labels
from pubdef_core.attacks.surrogate import Surrogate, no_gradient_error
from pubdef_core.attacks.transforms import TRANSFORMS, Served, Transform
from pubdef_core.attacks.updates import UPDATES
from pubdef_core.models.randomness import seeded
from pubdef_core.provenance import derive_seed
from pubdef_core.study.attacks import COMPOSITIONS, FEATURE_ATTACKS, TRANSFORM_COPIES, AttackSpec


class Perturbed(NamedTuple):
    images: Tensor
    stuck: Tensor
    """Which images had no gradient to follow."""


def _aims(
    attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor, generator: torch.Generator
) -> list[Aim]:
    rule = attack.decoy or attack.target
    if rule is None:
        return [Aim(y)]
    wrong = wrong_labels(rule, source.logits(x), y, generator)
    if attack.target:
        return [Aim(wrong, -1.0)]
    return [Aim(wrong, attack.decoy_weight)] + [Aim(y, 1 - attack.decoy_weight)] * (attack.decoy_weight < 1)


def _minimum_norm(attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor, aim: Aim) -> Tensor:
    assert attack.steps and attack.step_size
    search = partial(carlini_wagner, steps=attack.steps, learning_rate=attack.step_size)
    model = source.voices if source.rule == "vote" else source  # Fooling the mean does not flip a vote.

    def batch(rows: slice) -> Tensor:
        labels, targets = (y[rows], aim.labels[rows]) if attack.target else (aim.labels[rows], None)
        return search(
            model, x[rows], labels, targets=targets, confidence=attack.confidence, searches=attack.searches
        )

    return torch.cat(source.batcher.map(batch, len(x)))


def perturb(attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor, seed: int) -> Perturbed:
    """Attack one block: [0, 1] NCHW floats `x` with labels `y`. `attack` has been resolved."""
    if source.no_gradient and attack.method != "noise":
        raise no_gradient_error("The model", source.no_gradient)
    # Not `seed` itself, or a random source would draw the very numbers that the attack does.
    with seeded(derive_seed(seed, "source"), x.device):
        return _perturb(attack, source, x, y, seed)


def _perturb(attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor, seed: int) -> Perturbed:
    generator = devices.generator(x.device, seed)
    source.redraw(generator)
    aims = _aims(attack, source, x, y, generator)
    none_stuck = torch.zeros_like(y, dtype=torch.bool)
    if attack.method == "cw":
        return Perturbed(_minimum_norm(attack, source, x, y, aims[0]), none_stuck)
    assert attack.epsilon is not None
    box = Box(x, attack.epsilon)
    if attack.method == "noise":
        return Perturbed(box.upper.where(uniform(x, generator) < 0.5, box.lower), none_stuck)

    parts = COMPOSITIONS[attack.method]
    if attack.method in FEATURE_ATTACKS:
        objective = on_features(parts.objective, source.members, attack.layer, x, aims[0])
    else:
        objective = on_logits(parts.objective, source.voices, aims)
    transforms: list[Transform] = [Served(attack.through)] if attack.through else []
    transforms += [TRANSFORMS[name](x, y, attack.epsilon, generator) for name in parts.transforms]
    ascent = GradientAscent(
        objective,
        source.batcher,
        transforms=transforms,
        copies=math.prod(TRANSFORM_COPIES[name] for name in parts.transforms),
        gradient_filter=Smoothing(x) if parts.smooth else None,
        before_step=lambda: source.redraw(generator),
    )

    def attempt() -> Tensor:
        assert attack.steps and attack.step_size
        return box.quantise(
            ascent.run(UPDATES[parts.update](box.start(generator), box, attack.steps, attack.step_size))
        )

    best = attempt()
    for _ in range(attack.restarts - 1):
        other = attempt()
        best = other.where((ascent.loss(other) > ascent.loss(best)).view(-1, 1, 1, 1), best)
    assert ascent.moved is not None
    # DLR is flat where the label ranks third, and such an image is fooled, not stuck.
    return Perturbed(
        best, ~ascent.moved & (ascent.loss(best) <= 0) if parts.objective == "dlr" else ~ascent.moved
    )
