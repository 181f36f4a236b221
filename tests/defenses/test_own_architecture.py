"""A user's network, named as FILE.py:NAME and trained from scratch."""

import shutil

import pytest
import torch

from pubdef.inputs.models.card import read_card
from pubdef_core import PubDefError, load_model
from tests.toys import attack_store, scores_of, trained

NETS = """
import numpy as np
import torch
from torch import nn

from widths import HIDDEN

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self, num_classes, in_channels, input_shape, depth=2):
        super().__init__()
        assert (in_channels, input_shape) == (1, (1, 8, 8))
        self.register_buffer("drawn", torch.tensor(np.random.rand()))
        self.body = nn.Sequential(nn.Flatten(), nn.LazyLinear(HIDDEN), nn.BatchNorm1d(HIDDEN), nn.ReLU())
        self.head = nn.Linear(HIDDEN, num_classes)

    def forward(self, x):
        return self.head(self.body(x))


def ten_classes():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))


def for_colour():
    return nn.Conv2d(3, 4, 8)


def wants_more(width):
    pass


class Served(Net):
    def __init__(self, num_classes, in_channels, input_shape):
        super().__init__(num_classes, in_channels, input_shape)

    def forward(self, x):
        logits = super().forward(x)
        return (logits, logits) if self.training else logits.softmax(1)


def no_network():
    return 1


def no_weights():
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())
"""


@pytest.fixture
def nets(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/nets.py").write_text(NETS)
    (tmp_path / "own/widths.py").write_text("HIDDEN = 32")
    return tmp_path / "own/nets.py"


def test_it_learns_and_its_folder_stands_alone(toy, nets, tmp_path):
    recipe = {"method": "standard", "architecture": f"{nets}:Net", "epochs": 6, "learning_rate": 0.01}
    model = trained(toy, tmp_path / "model", recipe)
    shutil.rmtree(nets.parent)
    tuned = trained(toy, tmp_path / "tuned", {"method": "adversarial", "attack_steps": 1}, init=[model])
    images = toy / "validation.zarr"
    store = attack_store(tmp_path / "pgd.zarr", model, images, epsilon=0.25)
    scores = scores_of(model, images, store)
    assert scores.accuracy(0) > 90 and scores.accuracy(1) < 20
    assert type(load_model(tuned).network).__name__ == "Net"


def test_the_seed_and_the_name_decide_its_weights_though_its_file_seeds_torch(toy, nets, tmp_path):
    def start(folder, **options):
        idle = {"method": "standard", "architecture": f"{nets}:Net", "epochs": 1, "learning_rate": 1e-30}
        network = load_model(trained(toy, tmp_path / folder, idle, **options)).network
        return network.drawn.item(), network.head.weight[0, 0].item(), network.body[1].weight[0, 0].item()

    first = start("a/model")
    assert start("b/model") == first
    for other in (start("c/model", seed=1), start("a/other")):
        assert not set(other) & set(first)


def test_each_member_of_an_ensemble_has_the_code_and_weights_of_its_own(toy, nets, tmp_path):
    recipe = {"method": "trs", "members": 2, "smoothness_steps": 0, "epochs": 1}
    model = trained(toy, tmp_path / "model", recipe | {"architecture": f"{nets}:Net"})
    shutil.rmtree(nets.parent)
    assert load_model(model)(torch.rand(3, 1, 8, 8)).shape == (3, 4)
    assert len(set(read_card(model)["identities"])) == 2


def test_other_code_with_the_same_weights_is_another_model(toy, nets, tmp_path):
    """Predictions are kept by the digest."""
    recipe = {"method": "standard", "architecture": f"{nets}:Net", "epochs": 1}
    before = read_card(trained(toy, tmp_path / "a/model", recipe))
    nets.write_text(NETS.replace("self.body(x))", "self.body(x)) + 0"))
    after = read_card(trained(toy, tmp_path / "b/model", recipe))
    assert before["weights_sha256"] == after["weights_sha256"] and before["digest"] != after["digest"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ten_classes", r"must give logits of shape \(2, 4\), and it gives shape \(2, 10\)"),
        ("for_colour", r"for_colour on images of shape \(1, 8, 8\) failed"),
        ("wants_more", "'width'. PubDef passes only num_classes, in_channels, input_shape"),
        ("no_network", "must give an nn.Module, not int"),
        ("no_weights", "has no weights to train"),
        ("Nett", "has no function or class 'Nett'"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_before_training(toy, nets, tmp_path, name, message):
    with pytest.raises(PubDefError, match=message):
        trained(toy, tmp_path / "model", {"method": "standard", "architecture": f"{nets}:{name}"})


def test_it_is_trained_on_its_logits_whatever_it_serves(toy, nets, tmp_path):
    recipe = {"method": "standard", "architecture": f"{nets}:Served", "epochs": 6, "learning_rate": 0.01}
    model = trained(toy, tmp_path / "model", recipe)
    assert load_model(model).config.convention.answer == "probabilities"
    assert scores_of(model, toy / "validation.zarr").accuracy(0) > 90
