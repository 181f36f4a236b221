"""What holds for every attack."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pubdef_core import PubDefError, attack
from pubdef_core.attacks.methods import COMPOSITIONS, LABEL_FREE
from pubdef_core.threats import grey_levels
from tests.toys import grid_images, levels, small_network

DERIVED = ["noise", "mpgd-reversed", "mpgd-shrunken", "mpgd-mixed", "pgd-decoy-random", "pgd-joint-runner-up"]
ATTACKS = [*COMPOSITIONS, *DERIVED, "apgd-dlr-target-least-likely", "na-decoy-runner-up"]
EPSILONS = st.just(0.0) | st.floats(1 / 255, 1)
NETWORKS = {channels: small_network(channels) for channels in (1, 3, 4)}


@pytest.mark.parametrize("method", ATTACKS)
@pytest.mark.parametrize("shape", [(9, 3, 10, 7), (1, 1, 5, 12), (2, 4, 1, 2)])
def test_any_shape_stays_within_the_budget_and_on_the_grid(method, shape):
    images, labels = grid_images(*shape), torch.arange(shape[0]) % 5
    attacked = attack(NETWORKS[shape[1]], images, labels, method, steps=2)
    assert attacked.shape == images.shape and 0 <= attacked.min() <= attacked.max() <= 1
    assert torch.equal(attacked, (attacked * 255).round() / 255)
    assert 0 < levels(attacked, images).abs().max() <= 8


@given(st.sampled_from(ATTACKS), EPSILONS, st.floats(1e-3, 1), st.booleans(), st.integers(0, 99))
def test_budget_holds_for_any_settings(method, epsilon, step_size, on_grid, seed):
    torch.manual_seed(seed)
    images = grid_images(3, 3, 6, 6, seed=seed) if on_grid else torch.rand(3, 3, 6, 6)
    attacked = attack(NETWORKS[3], images, torch.arange(3), method, epsilon, 2, step_size, seed)
    assert (attacked - images).abs().max() <= epsilon + 1e-5
    assert 0 <= attacked.min() <= attacked.max() <= 1


@pytest.mark.parametrize("method", ATTACKS)
@settings(max_examples=4)
@given(st.floats(1 / 255, 3), st.floats(1e-3, 2), st.integers(0, 99))
def test_the_l2_budget_holds_after_rounding(method, epsilon, step_size, seed):
    images = grid_images(3, 3, 6, 6, seed=seed)
    attacked = attack(NETWORKS[3], images, torch.arange(3), method, epsilon, 2, step_size, seed, norm="l2")
    assert (attacked - images).flatten(1).norm(dim=1).max() <= epsilon * (1 + 1e-4)
    assert torch.equal(attacked, (attacked.clamp(0, 1) * 255).round() / 255)


@pytest.mark.parametrize("method", [name for name in COMPOSITIONS if name not in LABEL_FREE])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_every_attack_beats_noise_on_its_source(method, precision):
    network, images = NETWORKS[3], grid_images(32, 3, 16, 16)
    labels = network(images).argmax(1)
    loss = {
        name: nn.functional.cross_entropy(
            network(attack(network, images, labels, name, 16 / 255, 5, precision=precision)), labels
        )
        for name in (method, "noise")
    }
    assert loss[method] > 1.15 * loss["noise"]


@pytest.mark.parametrize(
    ("epsilon", "most"), [(0, 0), (0.03, 7), (8 / 255, 8), (float(torch.tensor(8 / 255)), 8)]
)
def test_a_ramp_of_all_grey_levels_moves_by_whole_levels_only(epsilon, most):
    ramp = (torch.arange(256) / 255).view(1, 1, 16, 16)
    assert levels(attack(NETWORKS[1], ramp, torch.tensor([0]), epsilon=epsilon), ramp).abs().max() == most
    assert grey_levels(epsilon) == most


@pytest.mark.parametrize(
    "images",
    [grid_images(2, 3, 4, 4) * 255, grid_images(2, 3, 4, 4) * 4 - 2, torch.full((2, 3, 4, 4), torch.nan)],
)
def test_pixels_outside_the_unit_range_are_refused(images):
    with pytest.raises(PubDefError, match=r"\[0,1\]"):
        attack(NETWORKS[3], images, torch.arange(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mpdg"}, "Did you mean 'mpgd'"),
        ({"epsilon": 8}, "8/255"),
        ({"steps": 0}, "steps"),
        ({"labels": torch.tensor([0, 5])}, "0..4"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(PubDefError, match=message):
        attack(NETWORKS[3], grid_images(2, 3, 4, 4), **{"labels": torch.arange(2)} | options)


def test_dlr_refuses_two_classes():
    with pytest.raises(PubDefError, match="3 classes"):
        attack(small_network(classes=2), grid_images(2, 3, 4, 4), torch.arange(2), "apgd-dlr")


@pytest.mark.parametrize("method", ["mpgd", "na"])
def test_a_model_in_train_mode_is_attacked_in_eval_mode_and_left_alone(method):
    network, images, labels = small_network().train(), grid_images(4, 3, 8, 8), torch.arange(4)
    network[0].bias.requires_grad_(False)
    before, pixels, random_state = copy.deepcopy(network), images.clone(), torch.get_rng_state()
    attacked = attack(network, images, labels, method)
    assert torch.equal(torch.get_rng_state(), random_state) and torch.equal(images, pixels)
    assert all(module.training for module in network.modules())
    assert [(p.requires_grad, p.grad) for p in network.parameters()] == [
        (p.requires_grad, None) for p in before.parameters()
    ]
    torch.testing.assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(attacked, attack(before.eval(), images, labels, method))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_works_where_the_caller_has_turned_gradients_off(mode):
    expected = attack(NETWORKS[3], grid_images(2, 3, 8, 8), torch.arange(2))
    with mode():
        assert torch.equal(attack(NETWORKS[3], grid_images(2, 3, 8, 8), torch.arange(2)), expected)


@pytest.mark.parametrize("method", ["pgd", "mpgd", "na", "apgd-dlr", "mef"])
def test_zero_weights_give_finite_images_and_a_warning(method):
    network = small_network()
    for parameter in network.parameters():
        parameter.data.zero_()
    with pytest.warns(UserWarning, match="masked"):
        assert attack(network, grid_images(2, 3, 8, 8), torch.arange(2), method).isfinite().all()


def test_the_seed_decides_the_result():
    images, labels = grid_images(4, 3, 8, 8), torch.arange(4)
    first, again, other = (attack(NETWORKS[3], images, labels, "di", seed=seed) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
