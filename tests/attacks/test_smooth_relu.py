"""The smooth backward pass, however a network spells its ReLU."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pubdef_core import attack
from pubdef_core.attacks.smooth_relu import SAMPLE, WIDTH, SmoothBackward

IMAGES = torch.rand(SAMPLE, 2, 3, 3, generator=torch.Generator().manual_seed(0))
SCALES = torch.tensor([1.0, 50.0]).view(1, 2, 1, 1)


def as_a_statement(x):
    x.relu_()
    return x


class Shifted(nn.Module):
    def __init__(self, relu):
        super().__init__()
        self.relu = relu

    def forward(self, x):
        return self.relu(SCALES * (x - 0.5))


SPELLINGS = {
    "module": Shifted(nn.ReLU()),
    "in place": Shifted(nn.ReLU(inplace=True)),
    "function": Shifted(F.relu),
    "operator": Shifted(torch.relu),
    "statement": Shifted(as_a_statement),
}


@pytest.mark.parametrize("spelling", [*SPELLINGS, "exported"])
def test_the_output_stays_and_the_gradient_is_a_sigmoid_of_each_channels_own_width(spelling):
    network = SPELLINGS.get(spelling) or torch.export.export(Shifted(nn.ReLU()), (IMAGES,)).module()
    x = IMAGES.clone().requires_grad_()
    output = SmoothBackward(network, IMAGES)(x)
    (gradient,) = torch.autograd.grad(output.sum(), x)
    before = SCALES * (IMAGES - 0.5)
    width = WIDTH * before.std((0, 2, 3), correction=0, keepdim=True)
    assert torch.equal(output, before.relu())
    torch.testing.assert_close(gradient, SCALES * (before / width).sigmoid(), rtol=1e-4, atol=1e-4)


def test_the_attack_moves_an_image_behind_a_unit_that_is_off():
    network = nn.Sequential(nn.Flatten(), nn.Linear(18, 1), nn.ReLU(), nn.Linear(1, 2))
    nn.init.ones_(network[1].weight)
    nn.init.constant_(network[1].bias, -15)
    network[3].weight.data = torch.tensor([[0.0], [1.0]])
    images = (IMAGES * 200 + 20).round() / 255
    labels = torch.zeros(SAMPLE, dtype=torch.long)
    options = {"epsilon": 8 / 255, "steps": 5, "precision": "float32"}
    assert torch.equal(attack(network, images, labels, "bilinear-dim", **options), images)
    moved = (attack(network, images, labels, "smooth-relu", **options) - images) * 255
    assert moved.mean() > 7
