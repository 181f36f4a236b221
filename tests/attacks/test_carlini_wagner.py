import warnings

import pytest
import torch
from torch import nn

from pubdef_core import attack
from pubdef_core.attacks.carlini_wagner import carlini_wagner
from pubdef_core.errors import PubDefError

QUICK = {"steps": 200, "searches": 5, "initial_constant": 0.01}


def problem(count=9, shape=(2, 4, 6), *, hidden=0):
    """Pixels lie far enough from 0 and 1 that the box plays no part."""
    pixels = shape[0] * shape[1] * shape[2]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = [nn.Linear(pixels, hidden), nn.ReLU()] if hidden else []
        model = nn.Sequential(nn.Flatten(), *layers, nn.Linear(hidden or pixels, 4)).requires_grad_(False)
        images = 0.3 + 0.4 * torch.rand(count, *shape)
    model[-1].weight *= 10
    model[-1].bias -= model(images).mean(0) * (count > 1)
    return model.eval(), images, model(images).argmax(1)


def length(delta):
    return delta.flatten(1).norm(dim=1)


@pytest.mark.parametrize(
    ("confidence", "device"), [(0, "cpu"), (2, "cpu"), pytest.param(0, "cuda", marks=pytest.mark.cuda)]
)
def test_finds_a_linear_models_minimum_distance(confidence, device):
    model, images, labels = (part.to(device) for part in problem())
    z, w = model(images), model[-1].weight
    to_planes = (z.gather(1, labels[:, None]) - z + confidence) / (w[labels, None] - w).norm(dim=2)
    least = to_planes.scatter(1, labels[:, None], torch.inf).amin(1)
    rival = z.scatter(1, labels[:, None], -torch.inf).argmax(1)

    found = carlini_wagner(model, images, labels, confidence=confidence, **QUICK)

    after = model(found)
    assert (after.amax(1) - after.gather(1, labels[:, None])[:, 0] > confidence).all()
    assert (length(found - images) >= least).all()
    # Descent heads for the class with the second logit, which is nearly always the nearest too.
    assert (length(found - images) <= 1.02 * to_planes.gather(1, rival[:, None])[:, 0] + 1e-3).all()


def test_reaches_its_targets_with_the_confidence():
    model, images, labels = problem()
    targets = (labels + 1) % 4
    top = model(carlini_wagner(model, images, labels, targets=targets, confidence=1, **QUICK)).topk(2)
    assert torch.equal(top.indices[:, 0], targets)
    assert top.values[:, 0] - top.values[:, 1] == pytest.approx(1.05, abs=0.05)


@pytest.mark.parametrize("targeted", [False, True])
def test_matches_foolbox(targeted):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        foolbox = pytest.importorskip("foolbox")
    model, images, labels = problem(hidden=32)
    targets = (labels + 1) % 4 if targeted else None
    reference = foolbox.attacks.L2CarliniWagnerAttack(binary_search_steps=5, steps=200, initial_const=0.01)
    goal = foolbox.criteria.TargetedMisclassification(targets) if targeted else labels
    theirs = length(reference.run(foolbox.PyTorchModel(model, (0, 1), device="cpu"), images, goal) - images)
    ours = length(carlini_wagner(model, images, labels, targets=targets, **QUICK) - images)
    assert ours.tolist() == pytest.approx(theirs.tolist(), rel=0.05, abs=2e-3)


def test_an_image_does_not_depend_on_its_batch():
    model, images, labels = problem()
    sizes = []

    def exact(x):
        """A matrix product rounds differently at each batch size, and this does not."""
        sizes.append(len(x))
        return ((x.flatten(1)[:, None].double() * model[-1].weight).sum(2) + model[-1].bias).float()

    together = carlini_wagner(exact, images, labels, **QUICK)
    assert min(sizes) < len(images), "finished images leave the batch"
    for row in (0, 8):
        alone = carlini_wagner(exact, images[row : row + 1], labels[row : row + 1], **QUICK)
        torch.testing.assert_close(alone[0], together[row], atol=1e-4, rtol=0)


def test_wrong_and_unbeatable_images_come_back_clean():
    model, images, labels = problem()
    assert torch.equal(carlini_wagner(model, images, (labels + 1) % 4), images)
    assert torch.equal(carlini_wagner(model, images, labels, confidence=1e6, steps=20, searches=2), images)


def test_black_and_white_pixels_can_move_and_the_input_is_left_alone():
    model, images, _ = problem(1, (1, 5, 3))
    images = images.round()
    before, labels = images.clone(), model(images).argmax(1)
    with torch.no_grad():
        found = carlini_wagner(
            model, images, labels, steps=200, searches=2, learning_rate=0.1, initial_constant=5
        )
    assert model(found).argmax(1) != labels
    assert found.min() >= 0 and found.max() <= 1 and not found.requires_grad
    assert torch.equal(images, before)


def test_refuses_no_steps():
    with pytest.raises(PubDefError, match="steps"):
        carlini_wagner(*problem(), steps=0)


@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_the_library_call_fools_the_float32_model(precision):
    model, images, labels = problem(40, hidden=32)
    found = attack(model, images, labels, "cw", steps=100, searches=6, precision=precision)
    assert (model(found).argmax(1) != labels).all()
