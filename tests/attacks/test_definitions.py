"""Attacks against results derived by hand, and against their formulas written out naively."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pubdef_core import attack
from pubdef_core.attacks.features import Tap
from pubdef_core.attacks.methods import COMPOSITIONS
from pubdef_core.attacks.objectives import log_cross_entropy, wrong_labels
from pubdef_core.attacks.perturb import perturb
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.attacks.transforms import (
    Admix,
    BilinearDiverse,
    Diverse,
    Neighbours,
    ShuffleRotate,
    Smoothing,
)
from pubdef_core.attacks.updates import checkpoints
from pubdef_core.threats import Linf
from tests.toys import grid_images, levels, linear_model, small_network

WEIGHT = torch.randn(2, 3, 6, 6, generator=torch.Generator().manual_seed(0))
IMAGES, LABELS = grid_images(4, 3, 6, 6, low=20, high=230), torch.tensor([0, 1, 0, 1])
BEST = (WEIGHT[1 - LABELS] - WEIGHT[LABELS]).sign().int()
"""On a two-class linear model, the best ℓ∞ step follows the sign of w_other − w_label."""


def drawn(kind, images, labels=None, seed=0):
    transform = kind(images, labels, 8 / 255, torch.Generator().manual_seed(seed))
    transform.draw()
    return transform


@pytest.mark.parametrize(
    "method", ["pgd", "mpgd", "pregradient", "admix", "apgd-ce", "mef", "na", "pgd-target-random"]
)
@pytest.mark.parametrize("confidence", [1, 1e4])
def test_a_linear_model_is_attacked_optimally_however_confident(method, confidence):
    attacked = attack(linear_model(confidence * WEIGHT), IMAGES, LABELS, method, precision="float32")
    assert torch.equal(levels(attacked, IMAGES), 8 * BEST)


def test_plain_cross_entropy_does_underflow_on_that_model():
    model, images = linear_model(1e4 * WEIGHT), IMAGES.clone().requires_grad_()
    F.cross_entropy(model(images), model(images).argmax(1)).backward()
    assert not images.grad.any()


@pytest.mark.parametrize(
    ("method", "step"), [("pgd-decoy-runner-up", -8), ("pgd-reversed", -8), ("pgd-shrunken", 4)]
)
def test_decoy_reversed_and_shrunken_on_a_linear_model(method, step):
    assert torch.equal(
        levels(attack(linear_model(WEIGHT), IMAGES, LABELS, method, precision="float32"), IMAGES), step * BEST
    )


def test_a_mixed_attack_takes_about_half_its_pixels_from_each_part():
    signs = (
        levels(attack(linear_model(WEIGHT), IMAGES, LABELS, "pgd-mixed", precision="float32"), IMAGES) * BEST
    )
    assert set(signs.unique().tolist()) == {-8, 8} and abs(signs.float().mean()) < 2


def test_ti_follows_the_smoothed_gradient():
    density = torch.distributions.Normal(0, 1).log_prob(torch.linspace(-3, 3, 5)).exp()
    kernel = (torch.outer(density, density) / density.sum() ** 2).expand(3, 1, 5, 5)
    smoothed = F.conv2d(WEIGHT[1 - LABELS] - WEIGHT[LABELS], kernel, padding=2, groups=3)
    torch.testing.assert_close(Smoothing(IMAGES)(WEIGHT[1 - LABELS] - WEIGHT[LABELS]), smoothed)
    attacked = attack(linear_model(WEIGHT), IMAGES, LABELS, "ti", precision="float32")
    assert torch.equal(levels(attacked, IMAGES), 8 * smoothed.sign().int())


def test_the_loss_has_the_direction_of_the_cross_entropy_summed_over_views():
    logits = (3 * torch.randn(5, 4, 7, generator=torch.Generator().manual_seed(0))).requires_grad_()
    (ours,) = torch.autograd.grad(log_cross_entropy(logits, LABELS).sum(), logits)
    losses = F.cross_entropy(logits.flatten(0, 1), LABELS.repeat(5), reduction="none").view(5, 4).sum(0)
    torch.testing.assert_close(ours * losses[:, None], torch.autograd.grad(losses.sum(), logits)[0])


def test_pregradient_matches_its_formula():
    network, images, step = small_network(), grid_images(4, 3, 8, 8), 2 / 255
    x = attack(
        network, images, LABELS, "pgd", steps=1, step_size=1e-9, precision="float32"
    )  # The same start.
    momentum = latest = torch.zeros_like(x)
    for _ in range(5):
        ahead = (x + step * latest).requires_grad_()
        (gradient,) = torch.autograd.grad(F.cross_entropy(network(ahead), LABELS), ahead)
        latest = gradient / gradient.abs().mean((1, 2, 3), keepdim=True)
        momentum = momentum + latest
        x = (x + step * momentum.sign()).clamp(images - 8 / 255, images + 8 / 255).clamp(0, 1)
    ours = attack(network, images, LABELS, "pregradient", steps=5, step_size=step, precision="float32")
    assert (levels(ours, x) == 0).float().mean() > 0.95


def test_attribution_matches_its_formula_with_each_images_own_label():
    network, images = small_network().requires_grad_(False), grid_images(4, 3, 8, 8)
    expected = 0
    for k in range(1, 31):
        features = network[:3](k / 30 * images).requires_grad_()
        own = network[3:](features).softmax(1).gather(1, LABELS[:, None])
        expected += torch.autograd.grad(own.sum(), features)[0].flatten(1)
    assert F.cosine_similarity(Tap(network, network[2]).attribution(images, LABELS), expected).min() > 0.9999


def test_label_free_attacks_ignore_the_label_and_move_the_features():
    network, images = small_network(), grid_images(4, 3, 8, 8)
    far, flat, noisy = (
        attack(network, images, LABELS, name, layer="2") for name in ("feature", "dispersion", "noise")
    )
    assert torch.equal(far, attack(network, images, 1 - LABELS, "feature", layer="2"))
    features = network[:3]
    assert (features(far) - features(images)).norm() > 1.2 * (features(noisy) - features(images)).norm()
    assert features(flat).var() < 0.95 * features(images).var()


def test_di_shrinks_seven_images_in_ten_to_between_28_and_31_pixels():
    images = torch.rand(2000, 1, 32, 32, generator=torch.Generator().manual_seed(0)) + 1
    views = drawn(Diverse, images).apply(images[None], slice(None))[0]
    sides = (views > 0).sum((1, 2, 3)).sqrt().int()
    assert sides.unique().tolist() == [28, 29, 30, 31, 32]
    assert (sides < 32).float().mean() == pytest.approx(0.7, abs=0.03)
    for image, view, side in zip(images[:20], views, sides.tolist(), strict=False):
        assert torch.equal(view[view > 0], F.interpolate(image[None], side).flatten())


def test_the_bilinear_shrink_is_torchs_at_the_size_and_place_that_di_draws():
    images = torch.rand(20, 3, 24, 40, generator=torch.Generator().manual_seed(0)) + 1
    nearest, views = (
        drawn(kind, images).apply(images[None], slice(None))[0] for kind in (Diverse, BilinearDiverse)
    )
    assert torch.equal(views > 0, nearest > 0) and (views == 0).any()
    for image, view in zip(images, views, strict=True):
        size = [int((view[0] > 0).sum(axis).max()) for axis in (0, 1)]
        torch.testing.assert_close(
            view[view > 0], F.interpolate(image[None], size, mode="bilinear").flatten()
        )


def test_admix_partners_are_of_another_class():
    labels = torch.tensor([0, 0, 0, 0, 0, 1, 2])
    assert (labels[drawn(Admix, grid_images(7, 1, 2, 2), labels).partners] != labels).all()


@pytest.mark.parametrize("shape", [(12, 12), (9, 14)])
def test_bsr_without_rotation_only_moves_pixels(shape):
    image = torch.arange(float(shape[0] * shape[1])).view(1, 1, *shape)
    transform = drawn(ShuffleRotate, image)
    rotated = transform.apply(image[None], slice(None))
    transform.choices[..., 5] = 0.5
    views = transform.apply(image[None], slice(None)).flatten(1)
    torch.testing.assert_close(views.sort().values, image.flatten().expand(20, -1), atol=1e-3, rtol=0)
    assert len(views.round().unique(dim=0)) > 15
    assert 0.7 < rotated.sum() / views.sum() < 0.99  # Rotation loses the strips' corners.


def test_mef_neighbours_follow_their_own_history():
    images = grid_images(2, 1, 16, 16)
    transform = drawn(Neighbours, images)
    before = transform.apply(images[None], slice(None))
    assert (before - images).abs().max() == pytest.approx(16 / 255, rel=0.01)
    for _ in range(2):
        transform.observe(torch.full_like(before, 5.0), slice(None))
    shift = transform.apply(images[None], slice(None)) - before
    torch.testing.assert_close(shift, torch.full_like(shift, 0.15 * 8 / 255 * (1 - 0.9)), atol=2e-5, rtol=0)


def test_apgd_reviews_at_the_papers_iterates():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


def test_wrong_labels_follow_their_rule():
    logits, labels, generator = (
        torch.tensor([[5.0, 3, 1, 4]]).expand(300, -1),
        torch.zeros(300).long(),
        torch.Generator(),
    )
    rules = {"runner-up": {3}, "least-likely": {2}, "random": {1, 2, 3}}
    assert {rule: set(wrong_labels(rule, logits, labels, generator).tolist()) for rule in rules} == rules


@pytest.mark.parametrize("method", COMPOSITIONS)
def test_batch_size_does_not_change_the_result(method):
    images, labels, spec = (
        grid_images(9, 3, 8, 8),
        torch.arange(9) % 5,
        AttackSpec.model_validate(method).resolved(Linf(8 / 255), 2),
    )
    source, results = Surrogate(small_network(), images, "float32"), []
    for size in (8, 1000):
        source.batcher.size = source.members[0].batcher.size = size
        results.append(perturb(spec, source, images, labels, 0).images)
    assert (results[0] == results[1]).float().mean() > 0.995  # Sums may round differently.


def test_a_batch_that_does_not_fit_is_split():
    class Cramped(nn.Sequential):
        def forward(self, x):
            if len(x) > 4:
                raise torch.OutOfMemoryError
            return super().forward(x)

    images, labels = IMAGES.repeat(3, 1, 1, 1), LABELS.repeat(3)
    attacked = attack(Cramped(linear_model(WEIGHT)), images, labels, precision="float32")
    assert torch.equal(levels(attacked, images), 8 * BEST.repeat(3, 1, 1, 1))
