"""An attack on a random model follows the gradient's mean over the draws."""

import pytest
import torch
from torch import nn

from pubdef_core.attacks.external import Source
from pubdef_core.attacks.perturb import perturb
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.settings import Policy
from pubdef_core.threats import Linf
from tests.toys import levels, linear_model, small_network

X = torch.full((8, 1, 16, 16), 128 / 255)
Y = torch.zeros(8, dtype=torch.long)
WEIGHT = 1e-4 * torch.stack([-torch.ones(1, 16, 16), torch.ones(1, 16, 16)])
"""The best attack raises every pixel."""


class NoisyGain(nn.Module):
    """One draw's gradient has the right sign in 69% of the pixels, and the mean of ten in 94%."""

    def forward(self, x):
        return x * (1 + 2 * torch.randn_like(x))


def noisy_module():
    return nn.Sequential(NoisyGain(), linear_model(WEIGHT))


def noisy_weights():
    return Ensemble([linear_model(WEIGHT)], Policy(rule="random", weight_noise=2e-4 * 2**0.5))


def noisy_pool():
    return Ensemble([noisy_module(), noisy_module()], Policy(rule="random"))


def raised(model, **keys):
    """The share of pixels that one white-box step moves the right way."""
    attack = AttackSpec(name="pgd", steps=1, step_size=16 / 255, **keys).resolved(Linf(8 / 255), 1)
    made = perturb(attack, Surrogate(model, X, "float32", attack), X, Y, 0, white_box=True)
    return float((levels(made.images, X) == 8).float().mean())


@pytest.mark.parametrize("make", [noisy_module, noisy_weights, noisy_pool])
def test_a_white_box_step_averages_ten_draws(make):
    assert raised(make()) == pytest.approx(0.943, abs=0.04)


def test_samples_sets_how_many():
    assert raised(noisy_module(), samples=1) == pytest.approx(0.691, abs=0.04)
    assert raised(noisy_module(), samples=100) == 1


def test_a_pools_step_follows_all_of_its_members():
    """Each member is wrong about a third of the pixels."""
    signs = torch.where(torch.arange(256).view(1, 16, 16) % 3 == torch.arange(3).view(3, 1, 1, 1, 1), -1, 1)
    assert raised(Ensemble([linear_model(WEIGHT * own) for own in signs], Policy(rule="random"))) == 1


def test_a_network_that_tosses_one_coin_counts_as_random_and_a_plain_one_is_asked_once():
    class Coin(nn.Module):
        def forward(self, x):
            return x * (1 + torch.randint(2, ()))

    assert len(Surrogate(nn.Sequential(Coin(), linear_model(WEIGHT)), X).outputs(X)) == 10
    assert len(Surrogate(small_network(1), X).outputs(X)) == 1


def test_anothers_attack_meets_fresh_weight_noise_in_every_call():
    model = Source(Surrogate(noisy_weights(), X), torch.Generator().manual_seed(0))
    assert not torch.allclose(model(X), model(X))
