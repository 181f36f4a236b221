"""Assembles an attack from its settings, and runs it on one block of images."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pubdef_core import devices
from pubdef_core.attacks.budget import around
from pubdef_core.attacks.carlini_wagner import carlini_wagner
from pubdef_core.attacks.external import AttackFunction, autoattack, run_function
from pubdef_core.attacks.features import on_features
from pubdef_core.attacks.loop import GradientAscent
from pubdef_core.attacks.methods import COMPOSITIONS, FEATURE_ATTACKS
from pubdef_core.attacks.objectives import Aim, on_logits, wrong_labels
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.surrogate import Surrogate, no_gradient_error
from pubdef_core.attacks.transforms import TRANSFORMS, Served, Smoothing, Transform
from pubdef_core.attacks.updates import UPDATES
from pubdef_core.attacks.white_box import until_wrong
from pubdef_core.devices import seeded
from pubdef_core.models.settings import Abstention
from pubdef_core.provenance import derive_seed

PATCHES = 4
"""`patches` cuts the image into this many along each side."""


def blend(attack: AttackSpec, x: Tensor, parts: Sequence[Tensor], seed: int) -> Tensor:
    """Combine `parts`, which are attacked versions of the block `x` in the order of `attack.of`."""
    budget = around(x, attack.threat)
    weights = x.new_tensor(list(attack.of.values()))
    deltas = torch.stack(list(parts)) - x
    if attack.combine in ("sum", "sign"):
        total = (weights.view(-1, 1, 1, 1, 1) * deltas).sum(0)
        if attack.combine == "sign":  # Where the parts cancel, the first one decides.
            total = (total + 1e-3 * weights[0] * deltas[0]).sign()
        return budget.quantise(x + total)
    # Each pixel or patch takes one part whole, drawn by the weights' sizes.
    grid = x.shape[-2:] if attack.combine == "pixels" else (PATCHES, PATCHES)
    lots = torch.rand((len(x), 1, *grid), generator=devices.generator(x.device, seed), device=x.device)
    thresholds = (weights.abs().cumsum(0) / weights.abs().sum())[:-1]
    chosen = torch.bucketize(F.interpolate(lots, x.shape[-2:]), thresholds).expand_as(x)
    return budget.quantise(x + weights.sign()[chosen] * deltas.gather(0, chosen[None])[0])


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
    """Choose the classes that the attack moves away from, or towards."""
    rule = attack.decoy or attack.target
    if rule is None:
        return [Aim(y)]
    wrong = wrong_labels(rule, source.logits(x), y, generator)
    if attack.target:
        return [Aim(wrong, -1.0)]
    aims = [Aim(wrong, attack.decoy_weight)]
    if attack.decoy_weight < 1:
        aims.append(Aim(y, 1 - attack.decoy_weight))
    return aims


def _minimum_norm(attack: AttackSpec, source: Surrogate, x: Tensor, y: Tensor, aim: Aim) -> Tensor:
    assert attack.steps and attack.step_size
    search = partial(
        carlini_wagner,
        source.outputs if source.rule == "vote" else source,  # Fooling the mean does not flip a vote.
        confidence=attack.confidence,
        steps=attack.steps,
        searches=attack.searches,
        learning_rate=attack.step_size,
    )

    def batch(rows: slice) -> Tensor:
        if attack.target:
            return search(x[rows], y[rows], targets=aim.labels[rows])
        return search(x[rows], aim.labels[rows])

    return torch.cat(source.batcher.map(batch, len(x)))


def _held_to_budget(attack: AttackSpec, x: Tensor, made: Tensor) -> Perturbed:
    """Clip the images that a user's function `made`, and note which of them needed it."""
    delta = ((made - x) * 255).cpu().numpy()
    beyond = torch.from_numpy(attack.threat.exceeded_by(delta)).to(x.device)
    beyond |= ((made - made.clamp(0, 1)).abs() > 1e-5).flatten(1).any(1)
    images = around(x, attack.threat).quantise(made.clamp(0, 1))
    return Perturbed(images, torch.zeros_like(beyond), clipped=beyond)


def perturb(
    attack: AttackSpec,
    source: Surrogate,
    x: Tensor,
    y: Tensor,
    seed: int,
    *,
    white_box: bool = False,
    start: Tensor | None = None,
    abstention: Abstention | None = None,
    function: AttackFunction | None = None,
) -> Perturbed:
    """Attack one block: [0, 1] NCHW floats `x` with labels `y`. `attack` has been resolved.

    A gradient attack resumes from the attacked images `start`, if they are given.
    `abstention` is the rule of a model that is under white-box attack.
    `function` is the one that `attack.function` names.
    """
    if source.no_gradient and attack.method != "noise":
        raise no_gradient_error("The model", source.no_gradient)
    # Not `seed` itself, or a random source would draw the very numbers that the attack does.
    with seeded(derive_seed(seed, "source"), x.device), devices.exact_float32(source.exact):
        generator = devices.generator(x.device, seed)
        source.redraw(generator)
        none_stuck = torch.zeros_like(y, dtype=torch.bool)
        if attack.method == "autoattack":
            made = autoattack(attack, source, x, y, seed, generator)
            return Perturbed(around(x, attack.threat).quantise(made), none_stuck)
        if white_box and (abstention or source.answers_alike(x)):
            images, stuck = until_wrong(attack, source, x, y, generator, abstention)
            return Perturbed(images, stuck)
        aims = _aims(attack, source, x, y, generator)
        if function:
            made = run_function(function, attack, source, x, aims[0].labels, generator)
            return _held_to_budget(attack, x, made)
        if attack.method == "noise":
            return Perturbed(around(x, attack.threat).noise(generator), none_stuck)
        target = aims[0].labels if attack.target else None
        if attack.method == "cw":
            return Perturbed(_minimum_norm(attack, source, x, y, aims[0]), none_stuck, target)
        images, stuck = _ascend(attack, source, x, y, aims, generator, start)
        return Perturbed(images, stuck, target)


def _ascend(
    attack: AttackSpec,
    source: Surrogate,
    x: Tensor,
    y: Tensor,
    aims: list[Aim],
    generator: torch.Generator,
    start: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Run an attack from its entry in `COMPOSITIONS`. Return the images, and which had no gradient."""
    budget = around(x, attack.threat)
    method = COMPOSITIONS[attack.method]
    if method.smooths_relus:
        source.smooth_relus(x)
    if attack.method in FEATURE_ATTACKS:
        objective = on_features(method.objective, source.members, attack.layer, x, aims[0])
    else:
        objective = on_logits(method.objective, source.outputs, aims)
    transforms: list[Transform] = []
    if attack.through:
        transforms.append(Served(attack.through))
    transforms += [TRANSFORMS[name](x, y, budget.per_pixel, generator) for name in method.transforms]
    ascent = GradientAscent(
        objective,
        source.batcher,
        transforms=transforms,
        copies=method.views,
        gradient_filter=Smoothing(x) if method.smooth else None,
        before_step=partial(source.redraw, generator),
    )

    def first_iterate() -> Tensor:
        if start is not None:
            return budget.project(start)
        if method.steps and attack.restarts == 1:  # A method with its own number of steps starts at x.
            return x
        return budget.start(generator)

    def attempt() -> Tensor:
        assert attack.steps and attack.step_size
        update = UPDATES[method.update](first_iterate(), budget, attack.steps, attack.step_size)
        return budget.quantise(ascent.run(update))

    best = attempt()
    for _ in range(attack.restarts - 1):
        other = attempt()
        better = ascent.loss(other) > ascent.loss(best)
        best = other.where(better.view(-1, 1, 1, 1), best)
    assert ascent.moved is not None
    stuck = ~ascent.moved
    if method.objective == "dlr":  # DLR is flat where the label ranks third. Such an image is fooled.
        stuck &= ascent.loss(best) <= 0
    return best, stuck
