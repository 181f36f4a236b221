"""Training batches and their augmentation."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pubdef_core import load_attack
from pubdef_core.data import augment
from pubdef_core.data.crops import crop_and_flip
from pubdef_core.data.feed import Feed
from pubdef_core.data.stores import ImageStore
from tests.toys import attack_store, image_store

CPU = torch.device("cpu")


def rows(images):
    return sorted(bytes(image) for image in np.asarray(images).reshape(len(images), -1))


def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture(scope="module")
def stores(toy, tmp_path_factory):
    root = tmp_path_factory.mktemp("feed")
    images = image_store(root / "train.zarr", 2600)
    options = {"split": "train", "steps": 1, "copies": 2}
    return ImageStore(images), [
        load_attack(attack_store(root / f"{n}.zarr", toy / n, images, **options)) for n in "ab"
    ]


def test_an_epoch_holds_every_image_once_in_a_seeded_order(stores):
    clean, _ = stores
    feed = Feed(clean, 333, CPU)
    first, again, other = (torch.cat([batch.images for batch in feed.epoch(seed)]) for seed in (0, 0, 1))
    assert rows(first) == rows(clean.images.read_all())
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_streams_stay_with_their_image_and_follow_their_weights(stores):
    clean, stored_attacks = stores
    images, labels, origin = map(
        torch.cat,
        zip(*Feed(clean, 128, CPU, stored_attacks=stored_attacks, pick=[3, 1]).epoch(0), strict=True),
    )
    assert (images[:, 1].int() - images[:, 0]).abs().max() == 24
    assert (origin[:, 1] == 1).float().mean() == pytest.approx(0.75, abs=0.03)
    known = dict(zip((image.tobytes() for image in clean.images.read_all()), clean.labels, strict=True))
    assert [known[image.numpy().tobytes()] for image in images[:, 0]] == labels.tolist()
    second = {
        row for block in clean.blocks for copy in (0, 1) for row in rows(stored_attacks[1].read(block, copy))
    }
    assert set(rows(images[origin[:, 1] == 2, 1])) <= second


def test_with_a_weight_for_the_clean_image_each_comes_once(stores):
    clean, stored_attacks = stores
    batches = Feed(clean, 128, CPU, stored_attacks=stored_attacks, pick=[1, 3, 0]).epoch(0)
    images, _, origin = map(torch.cat, zip(*batches, strict=True))
    assert images.shape[:2] == (len(clean), 1) and origin.float().mean() == pytest.approx(0.75, abs=0.03)
    assert set(rows(images[origin == 0])) < set(rows(clean.images.read_all()))


def test_copies_limits_which_stored_copies_are_used(stores):
    clean, stored_attacks = stores
    for copies, only_first in ((1, True), (None, False)):
        images = torch.cat(
            [
                batch.images
                for batch in Feed(clean, 512, CPU, stored_attacks=stored_attacks[:1], copies=copies).epoch(0)
            ]
        )
        assert (rows(images[:, 1]) == rows(stored_attacks[0][:])) is only_first


def test_stored_crops_replay_exactly(toy, tmp_path):
    path = attack_store(
        tmp_path / "a.zarr", toy / "a", toy / "train.zarr", split="train", copies=2, crop=True, flip=True
    )
    store, clean = load_attack(path), torch.from_numpy(ImageStore(toy / "train.zarr").read(0))
    crops = store.crops.read(1, 0)[0]
    assert set(crops[:, :2].ravel()) == {-1, 0, 1} and set(crops[:, 2]) == {0, 1}
    for image, attacked, (top, left, flip) in zip(
        F.pad(clean, (1,) * 4), store.read(0, 1), crops, strict=True
    ):
        window = image[:, 1 + top : 9 + top, 1 + left : 9 + left]
        assert ((window.flip(-1) if flip else window).int() - torch.from_numpy(attacked)).abs().max() <= 24


def test_shift_and_flip_makes_every_padded_crop_and_nothing_else():
    image = torch.arange(1, 21, dtype=torch.uint8).view(1, 1, 4, 5)
    crops = np.array([(top, left, flip) for top in (-1, 0, 1) for left in (-1, 0, 1) for flip in (0, 1)])
    expected = crop_and_flip(image.expand(18, -1, -1, -1).numpy(), crops, (4, 5))
    assert set(
        rows(augment.shift_and_flip(image.expand(500, -1, -1, -1), generator(), shift=1, flip=True))
    ) == set(rows(expected))


def test_cutmix_labels_follow_the_pixels_and_streams_never_mix():
    labels = torch.arange(400) % 4
    images = F.one_hot(labels).float()[:, :, None, None].expand(-1, -1, 16, 16)
    mixed, targets = augment.cutmix(images, F.one_hot(labels).float(), labels // 2, generator())
    assert not mixed[labels < 2, 2:].any() and not targets[labels >= 2, :2].any()
    torch.testing.assert_close(targets.sum(1), torch.ones(400))
    error = (mixed.mean((2, 3)) - targets).abs().amax(1)  # Two boxes may overlap; a single one is exact.
    assert (
        error.median() < 1e-6 and error.mean() < 0.02 and 0.25 < (targets.amax(1) < 1).float().mean() < 0.55
    )


def test_a_resized_crop_is_a_part_of_the_image():
    ramp = torch.linspace(0, 1, 40).expand(200, 1, 40, 40)
    spans = augment.resized_crop(ramp, generator(), min_area=0.25, flip=False).diff().sum(-1).mean((1, 2))
    assert 0.42 < spans.min() < 0.6 and 0.9 < spans.max() <= 1.0001
