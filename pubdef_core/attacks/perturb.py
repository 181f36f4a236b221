"""From an attack's settings to its images: assembles the parts and runs them on one block."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pubdef_core import devices
from pubdef_core.attacks.budget import around
from pubdef_core.attacks.carlini_wagner import carlini_wagner
from pubdef_core.attacks.features import on_features
from pubdef_core.attacks.function import run_function
from pubdef_core.attacks.gradients import Smoothing
from pubdef_core.attacks.loop import GradientAscent
from pubdef_core.attacks.objectives import Aim, on_logits, wrong_labels
from pubdef_core.attacks.surrogate import Surrogate, no_gradient_error
from pubdef_core.attacks.transforms import TRANSFORMS, Served, Transform
from pubdef_core.attacks.updates import UPDATES
from pubdef_core.attacks.white_box import until_wrong
from pubdef_core.models.randomness import seeded
from pubdef_core.provenance import derive_seed
from pubdef_core.study.attack_methods import COMPOSITIONS, FEATURE_ATTACKS
from pubdef_core.study.attacks import AttackSpec


class Perturbed(NamedTuple):
    images: Tensor
    stuck: Tensor
    """Which images had no gradient to follow."""
    target: Tensor | None = None
    clipped: Tensor | None = None
    """Which of a user's images had to be held to the budget."""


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
    model = source.outputs if source.rule == "vote" else source  # Fooling the mean does not flip a vote.

    def batch(rows: slice) -> Tensor:
        labels, targets = (y[rows], aim.labels[rows]) if attack.target else (aim.labels[rows], None)
        return search(
            model, x[rows], labels, targets=targets, confidence=attack.confidence, searches=attack.searches
        )

    return torch.cat(source.batcher.map(batch, len(x)))


def _held(attack: AttackSpec, x: Tensor, made: Tensor) -> Perturbed:
    beyond = torch.from_numpy(attack.threat.exceeded_by(((made - x) * 255).cpu().numpy())).to(x.device)
    beyond |= ((made - made.clamp(0, 1)).abs() > 1e-5).flatten(1).any(1)
    images = around(x, attack.threat).quantise(made.clamp(0, 1))
    return Perturbed(images, torch.zeros_like(beyond), clipped=beyond)


def perturb(
    attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor, seed: int, *, white_box: bool = False
) -> Perturbed:
    """Attack one block: [0, 1] NCHW floats `x` with labels `y`. `attack` has been resolved."""
    if source.no_gradient and attack.method != "noise":
        raise no_gradient_error("The model", source.no_gradient)
    # Not `seed` itself, or a random source would draw the very numbers that the attack does.
    with seeded(derive_seed(seed, "source"), x.device):
        generator = devices.generator(x.device, seed)
        source.redraw(generator)
        if white_box and source.answers_alike(x):
            return Perturbed(*until_wrong(attack, source, x, y, generator))
        aims, none_stuck = _aims(attack, source, x, y, generator), torch.zeros_like(y, dtype=torch.bool)
        if attack.function:
            return _held(attack, x, run_function(attack, source, x, aims[0].labels))
        if attack.method == "noise":
            return Perturbed(around(x, attack.threat).noise(generator), none_stuck)
        target = aims[0].labels if attack.target else None
        if attack.method == "cw":
            return Perturbed(_minimum_norm(attack, source, x, y, aims[0]), none_stuck, target)
        return Perturbed(*_ascend(attack, source, x, y, aims, generator), target)


def _ascend(
    attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor, aims: list[Aim], generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    budget = around(x, attack.threat)
    parts = COMPOSITIONS[attack.method]
    if attack.method in FEATURE_ATTACKS:
        objective = on_features(parts.objective, source.members, attack.layer, x, aims[0])
    else:
        objective = on_logits(parts.objective, source.outputs, aims)
    transforms: list[Transform] = [Served(attack.through)] if attack.through else []
    transforms += [TRANSFORMS[name](x, y, budget.per_pixel, generator) for name in parts.transforms]
    ascent = GradientAscent(
        objective,
        source.batcher,
        transforms=transforms,
        copies=parts.views,
        gradient_filter=Smoothing(x) if parts.smooth else None,
        before_step=lambda: source.redraw(generator),
    )

    def attempt() -> Tensor:
        assert attack.steps and attack.step_size
        start = x if parts.steps and attack.restarts == 1 else budget.start(generator)
        return budget.quantise(
            ascent.run(UPDATES[parts.update](start, budget, attack.steps, attack.step_size))
        )

    best = attempt()
    for _ in range(attack.restarts - 1):
        other = attempt()
        best = other.where((ascent.loss(other) > ascent.loss(best)).view(-1, 1, 1, 1), best)
    assert ascent.moved is not None
    # DLR is flat where the label ranks third, and such an image is fooled, not stuck.
    return best, ~ascent.moved & (ascent.loss(best) <= 0) if parts.objective == "dlr" else ~ascent.moved
