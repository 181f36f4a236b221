import pytest
import torch

from pubdef_core import PubDefError, attack
from tests.toys import grid_images, levels, linear_model

pytest.importorskip("pyautoattack")


@pytest.mark.parametrize(
    ("classes", "norm", "epsilon"), [(2, "linf", 0.03), (5, "linf", 0.03), (5, "l2", 0.3)]
)
def test_it_fools_a_linear_model_on_the_8_bit_grid_within_the_budget(classes, norm, epsilon):
    torch.manual_seed(0)
    weight = torch.randn(classes, 3, 8, 8)
    model = linear_model(weight - weight.mean((1, 2, 3), keepdim=True))
    images = grid_images(12, 3, 8, 8, low=116, high=140)
    labels = model(images).argmax(1)
    attacked = attack(model, images, labels, "autoattack", epsilon, norm=norm)
    assert not (model(attacked).argmax(1) == labels).any()
    torch.testing.assert_close(levels(attacked, images) / 255, attacked - images, atol=1e-6, rtol=0)
    assert (attacked - images).flatten(1).norm(2 if norm == "l2" else torch.inf, dim=1).max() <= epsilon


def test_it_refuses_to_be_shortened():
    with pytest.raises(PubDefError, match="its own steps"):
        attack(linear_model(torch.ones(2, 1, 2, 2)), grid_images(1, 1, 2, 2), [0], "autoattack", steps=5)
