"""Our attacks against independent implementations, where the definitions agree."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from pubdef_core import attack
from pubdef_core.attacks import budget
from pubdef_core.models.architectures.build import build_architecture
from tests.toys import grid_images, levels, small_network

EPSILON, STEP = 8 / 255, 2 / 255
NETWORK, IMAGES = small_network(), grid_images(16, 3, 12, 12)
LABELS = NETWORK(IMAGES).argmax(1)


@pytest.fixture
def no_random_start(monkeypatch):
    monkeypatch.setattr(budget.Box, "start", lambda self, generator: self.clean)


def ours(method, steps=10):
    return attack(NETWORK, IMAGES, LABELS, method, EPSILON, steps, STEP, precision="float32")


def agreement(first, second):
    return (levels(first, second) == 0).float().mean()


def losses(images):
    return F.cross_entropy(NETWORK(images), LABELS, reduction="none")


@pytest.mark.parametrize(
    ("method", "theirs", "options"),
    [
        ("pgd", "PGD", {"random_start": False}),
        ("mpgd", "MIFGSM", {"decay": 1.0}),
        ("ti", "TIFGSM", {"decay": 0.0, "len_kernel": 5, "nsig": 3, "diversity_prob": 0.0}),
    ],
)
def test_the_same_pixels_as_torchattacks(no_random_start, method, theirs, options):
    peer = getattr(pytest.importorskip("torchattacks"), theirs)(
        NETWORK, eps=EPSILON, alpha=STEP, steps=10, **options
    )
    assert agreement(ours(method), peer(IMAGES, LABELS)) > 0.99


def test_nesterov_and_scale_copies_match_torchattacks(no_random_start, monkeypatch):
    from pubdef_core.attacks.methods import COMPOSITIONS, Composition

    monkeypatch.setitem(
        COMPOSITIONS, "ni-si-ti-dim", Composition("", transforms=("scale",), update="nesterov")
    )
    peer = pytest.importorskip("torchattacks").SINIFGSM(
        NETWORK, eps=EPSILON, alpha=STEP, steps=10, decay=1.0, m=5
    )
    assert agreement(ours("ni-si-ti-dim"), peer(IMAGES, LABELS)) > 0.99


def test_the_same_pixels_as_foolbox(no_random_start):
    foolbox = pytest.importorskip("foolbox")
    peer = foolbox.attacks.LinfPGD(abs_stepsize=STEP, steps=10, random_start=False)
    _, theirs, _ = peer(foolbox.PyTorchModel(NETWORK, (0, 1), device="cpu"), IMAGES, LABELS, epsilons=EPSILON)
    assert agreement(ours("pgd"), theirs) > 0.99


@pytest.mark.parametrize("loss", ["ce", "dlr"])
def test_apgd_reaches_the_loss_of_pyautoattack(loss):
    module = pytest.importorskip("pyautoattack.autopgd_base")
    peer = module.APGDAttack(NETWORK, n_iter=30, eps=EPSILON, loss=loss, seed=0, device="cpu")
    theirs = peer.perturb(IMAGES, LABELS, best_loss=True)
    measure = losses if loss == "ce" else lambda images: peer.dlr_loss(NETWORK(images), LABELS)
    # DLR has poles where the top three logits meet, so single images say little.
    gains = [
        (measure(images) - measure(IMAGES)).median().item() for images in (ours(f"apgd-{loss}", 30), theirs)
    ]
    assert gains[0] == pytest.approx(gains[1], rel=0.05)


@pytest.mark.parametrize("count", [100, pytest.param(500, marks=pytest.mark.slow)])
def test_l2_pgd_is_as_strong_as_foolboxs_on_a_real_checkpoint(real_data, count):
    foolbox, network = pytest.importorskip("foolbox"), build_architecture("resnet20", (3, 32, 32), 10).eval()
    network.load_state_dict(load_file(real_data / "weights/cifar10_resnet20_linf_a.safetensors"))
    with np.load(real_data / "cifar10.npz") as data:
        x = torch.from_numpy(data["x_test"][:count]).permute(0, 3, 1, 2).contiguous() / 255
        y = torch.from_numpy(data["y_test"][:count]).long().ravel()
    torch.manual_seed(0)
    peer = foolbox.attacks.L2PGD(rel_stepsize=0.25, steps=10)
    theirs = peer(foolbox.PyTorchModel(network, (0, 1), device="cpu"), x, y, epsilons=0.5)[1]
    attacked = [attack(network, x, y, "pgd", 0.5, 10, norm="l2"), (theirs * 255).round() / 255, x]
    with torch.no_grad():
        ours, other, clean = (100 * (network(images).argmax(1) == y).float().mean() for images in attacked)
    print(f"Clean {clean:.1f}, ours {ours:.1f}, Foolbox's {other:.1f}")
    assert ours <= other + 2 < clean - 10
