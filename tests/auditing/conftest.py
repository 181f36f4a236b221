"""A small world with no network: two public backbones, and a model that was fine-tuned from one of them."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from pubdef.audit import backbones, recipe
from tests.workflow import in_process

FEW_ATTACKS = ("quick", "mpgd", "noise")
"""Of the default audit's: one for each stage, and the control."""
CLASSES = ["bolt", "nut", "washer"]
NETS = """
import timm
from torch import nn

def build():
    return nn.Sequential(*timm.create_model("test_resnet", num_classes=3).children())
"""


def pictures(count, seed):
    """A faint coarse pattern for each class, under noise."""
    patterns = np.random.default_rng(0).normal(0, 16, (3, 4, 4, 3)).repeat(8, 1).repeat(8, 2)
    labels, noise = np.arange(count) % 3, np.random.default_rng(seed).normal(0, 20, (count, 32, 32, 3))
    return (128 + patterns[labels] + noise).clip(0, 255).astype(np.uint8), labels


def tensors(images, labels):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255, torch.from_numpy(labels)


def fit(network, steps, rate):
    optimiser = torch.optim.Adam(network.parameters(), rate)
    for step in range(steps):
        x, y = tensors(*pictures(48, 100 + step))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(x), y).backward()
        optimiser.step()
    torch.optim.swa_utils.update_bn([tensors(*pictures(96, 99))], network)
    return network.eval()


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("world")
    for seed, name in enumerate(("other", "base")):
        torch.manual_seed(seed)
        network = fit(timm.create_model("test_resnet", num_classes=3), 40, 3e-3)
        (root / name).mkdir()
        save_file(network.state_dict(), root / name / "model.safetensors")
        config = {"architecture": "test_resnet", "num_classes": 3, "mean": [0] * 3, "std": [1] * 3}
        config["input_size"] = [3, 32, 32]
        (root / name / "config.json").write_text(json.dumps(config))
    model = fit(torch.nn.Sequential(*network.children()).train(), 10, 3e-4)
    torch.save(model.state_dict(), root / "mine.pt")
    (root / "nets.py").write_text(NETS)
    for split, count, seed in (("train", 90, 1), ("test", 150, 2)):
        for number, (image, label) in enumerate(zip(*pictures(count, seed), strict=True)):
            (folder := root / "parts" / split / CLASSES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number:03}.png")
    np.savez(root / "test.npz", x_test=pictures(150, 2)[0], y_test=pictures(150, 2)[1])
    return root, model


@pytest.fixture(autouse=True)
def catalogue(world, monkeypatch, tmp_path):
    root, entry = world[0], {"megabytes": 1, "shapes": {"96x864": 1}}
    found = {
        "defaults": {"other": str(root / "other"), "base": str(root / "base")},
        "families": {name: entry | {"models": [str(root / name)]} for name in ("other", "base")},
    }
    monkeypatch.setattr(backbones, "_catalogue", lambda: found)
    monkeypatch.chdir(tmp_path)
    return found


@pytest.fixture
def short_search(request, monkeypatch):
    """Audits keep their stages, with a few short attacks, short trainings and no longer runs.

    A test that is marked `every_attack` keeps the attacks, and all the twins.
    """
    every_attack = recipe._attacks

    def few_attacks(*sources):
        return [attack for attack in every_attack(*sources) if attack["name"] in FEW_ATTACKS]

    if not request.node.get_closest_marker("every_attack"):
        monkeypatch.setattr(recipe, "_attacks", few_attacks)
        monkeypatch.setattr(recipe, "TWINS", recipe.TWINS[:1])
    monkeypatch.setattr(recipe, "STEPS", 4)
    monkeypatch.setattr(recipe, "QUICK_STEPS", 3)
    monkeypatch.setattr(recipe, "MOST_EPOCHS", 1)
    monkeypatch.setattr("pubdef.plan.ladder.FURTHER_LENGTHS", ())
    in_process.skip_drawing(monkeypatch)
    with torch.jit.optimized_execution(False):  # Each job would optimise its traced models anew.
        yield


@pytest.fixture
def one_longer_run(short_search, monkeypatch):
    monkeypatch.setattr("pubdef.plan.ladder.FURTHER_LENGTHS", (3,))
