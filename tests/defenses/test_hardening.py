"""The audit's recipe for hardening, and its parts."""

import numpy as np
import pytest
import torch

from pubdef.audit.recipe import HARDENING
from pubdef.jobs.losses import loss_for
from pubdef.study.defenses import Adversarial
from pubdef_core import PubDefError, attack, load_model
from pubdef_core.data.feed import Feed, resampled
from pubdef_core.data.stores import ImageStore
from pubdef_core.defenses.adversarial import TEMPERATURE, distillation_loss
from pubdef_core.defenses.loop import Trainer
from pubdef_core.defenses.method import TrainingState
from pubdef_core.devices import to_float
from pubdef_core.validation import validate
from tests.toys import config, image_store, store_of, trained

CPU = torch.device("cpu")
EPSILON = 8 / 255


def two_classes(path, common, rare, seed):
    """They overlap under attack, so that giving up the rare one lowers the mean loss."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation([0] * common + [1] * rare)
    pattern = np.random.default_rng(9).choice([-11, 11], (1, 8, 8))
    images = 128 + (2 * labels - 1)[:, None, None, None] * pattern + rng.normal(0, 40, (len(labels), 1, 8, 8))
    return store_of(path, images.clip(0, 255).astype(np.uint8), labels, ["common", "rare"])


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    root = tmp_path_factory.mktemp("lopsided")
    two_classes(root / "train.zarr", 3800, 200, 0)
    two_classes(root / "validation.zarr", 100, 300, 1)
    trained(root, root / "owner", {"method": "standard", "architecture": "mlp", "balanced": True})
    return root


def test_hardening_keeps_a_rare_class_that_plain_adversarial_training_gives_up(lopsided):
    store = ImageStore(lopsided / "validation.zarr")
    is_rare = store.labels == 1
    x = to_float(store.images.read_all()[is_rare])
    y = torch.from_numpy(store.labels[is_rare])

    def worst(folder):
        model = load_model(folder)
        return (model(attack(model, x, y, "pgd", EPSILON)).argmax(1) == y).float().mean().item()

    def hardened(name, **changes):
        recipe = HARDENING | {"init": "owner", "validate_every": 2} | changes
        return trained(lopsided, lopsided / name, recipe, init=[lopsided / "owner"], epsilon=EPSILON)

    owner = worst(lopsided / "owner")
    assert worst(hardened("plain", balanced=None, teacher_share=None)) < owner - 0.1
    assert worst(hardened("default")) >= owner


def test_a_balanced_epoch_has_as_many_images_and_as_many_of_each_class(lopsided):
    store = ImageStore(lopsided / "train.zarr")
    batches = list(Feed(store, 32, CPU, balanced=True).epoch(0))
    labels = torch.cat([batch.labels for batch in batches])
    assert len(labels) == 4000 and abs(labels.sum() - 2000) < 100
    known = dict(zip(map(bytes, store.images.read_all()), store.labels, strict=True))
    images = torch.cat([batch.images for batch in batches]).numpy()
    assert [known[bytes(image)] for image in images] == labels.tolist()


def test_resampling_takes_each_row_as_often_as_its_weight_says():
    rng = np.random.default_rng(0)
    assert resampled(np.ones(50), rng).tolist() == list(range(50))
    weights = rng.random(200) ** 3
    assert (
        np.abs(np.bincount(resampled(weights, rng), minlength=200) - 200 * weights / weights.sum()).max() < 1
    )


def test_a_source_with_validation_sees_every_image_of_both_splits_once(toy, tmp_path):
    shape = (1, 72, 72)  # Large training images are stored with a margin, and the others without.
    image_store(tmp_path / "train.zarr", 12, shape=shape, training=True)
    validation = ImageStore(image_store(tmp_path / "validation.zarr", 7, shape=shape, seed=1))
    request = config(tmp_path, {"method": "adversarial", "with_validation": True})
    feed = loss_for(load_model(toy / "a"), request).feed(ImageStore(request.images), CPU)
    seen = [bytes(image.numpy()) for batch in feed.epoch(0) for image in batch.images]
    assert len(set(seen)) == 19 and set(map(bytes, validation.images.read_all())) < set(seen)


def test_the_teacher_is_the_starting_model_and_stays_so_after_a_resume(toy, tmp_path):
    request = config(toy, {"method": "adversarial", "init": "a", "attack_steps": 1, "teacher_share": 0.5})
    start = load_model(toy / "a").state_dict()
    for _ in range(2):
        method = loss_for(load_model(toy / "a"), request)
        Trainer(method, CPU).fit(tmp_path)
        (teacher,) = method.teachers
        assert not teacher.training
        assert all(torch.equal(start[name], value) for name, value in teacher.state_dict().items())
        assert not all(torch.equal(start[name], value) for name, value in method.model.state_dict().items())


def test_the_distillation_loss_is_a_scaled_divergence():
    logits, taught = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
    p, q = (taught / TEMPERATURE).softmax(1), (logits / TEMPERATURE).softmax(1)
    assert distillation_loss(logits, taught) == pytest.approx(TEMPERATURE**2 * (p * (p / q).log()).sum() / 5)


def test_a_teacher_needs_a_trained_start():
    with pytest.raises(PubDefError, match="'teacher_share' needs 'init'"):
        validate(Adversarial, {"method": "adversarial", "teacher_share": 0.5})


def test_smoothing_changes_the_inner_attack_within_the_same_budget(toy):
    store = ImageStore(toy / "validation.zarr")
    x = to_float(store.read(0))
    attacked = []
    for smooth in (None, True):
        request = config(toy, {"method": "adversarial", "attack_steps": 1, "smooth_relus": smooth})
        state = TrainingState(1, torch.Generator().manual_seed(0), 0)
        attacked.append(loss_for(load_model(toy / "a"), request).attack(x, torch.tensor(store.labels), state))
    assert not torch.equal(*attacked)
    assert (attacked[1] - x).abs().max() == pytest.approx(24 / 255)
