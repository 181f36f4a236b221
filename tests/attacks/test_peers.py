"""Our attacks against independent implementations, where the definitions agree."""

import pytest
import torch.nn.functional as F

from pubdef_core import attack
from pubdef_core.attacks import budget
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
    from pubdef_core.study.attack_methods import COMPOSITIONS, Composition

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
