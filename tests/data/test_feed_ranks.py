"""Several processes share the decoding. Threads stand in for them, and a mock for their broadcast."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from pubdef_core.data import feed
from pubdef_core.data.stores import AttackStore, ImageStore
from tests.toys import attack_store, image_store

CPU = torch.device("cpu")
PROCESSES = 2


class Broadcast:
    def __init__(self):
        self.barrier = threading.Barrier(PROCESSES, timeout=60)
        self.rank = threading.local()
        self.sent = None

    def __call__(self, tensor, source):
        if self.rank.value == source:
            self.sent = tensor.clone()
        self.barrier.wait()
        assert (tensor.shape, tensor.dtype) == (self.sent.shape, self.sent.dtype)
        tensor.copy_(self.sent)
        self.barrier.wait()


@pytest.fixture(scope="module")
def root(toy, tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    images = image_store(root / "train.zarr", 3600)
    options = {"split": "train", "steps": 1}
    for name in "ab":
        attack_store(root / f"{name}.zarr", toy / name, images, copies=2, crop=True, **options)
    attack_store(root / "first.zarr", toy / "a", images, limit=600, **options)
    attack_store(root / "floats.zarr", toy / "a", images, {"name": "cw", "steps": 1}, limit=600, **options)
    image_store(root / "large.zarr", 750, shape=(1, 70, 70), training=True)
    return root


@pytest.mark.parametrize(
    ("images", "stores", "options"),
    [
        ("train", {}, {}),
        ("large", {}, {}),
        ("train", {"stored_attacks": "ab"}, {}),
        ("train", {"stored_attacks": "ab"}, {"pick": [3, 1]}),
        ("train", {"stored_attacks": "ab"}, {"pick": [1, 3, 1]}),
        ("train", {"stored_attacks": "ab"}, {"pick": [3, 1], "paired": True}),
        ("train", {"appended": ["first", "floats"]}, {}),
    ],
    ids=["clean", "cropped", "all", "picked", "sampled", "paired", "appended"],
)
def test_each_process_decodes_half_and_all_get_the_batches_of_one(root, monkeypatch, images, stores, options):
    def epoch():
        clean = ImageStore(root / f"{images}.zarr")
        clean.read = Mock(side_effect=clean.read)
        opened = {
            key: [AttackStore(root / f"{n}.zarr", clean) for n in names] for key, names in stores.items()
        }
        batches = list(feed.Feed(clean, 128, CPU, **opened, **options).epoch(0))
        return batches, clean.read.call_count

    def as_rank(rank):
        broadcast.rank.value = rank
        return epoch()

    alone, blocks = epoch()
    broadcast = Broadcast()
    group = SimpleNamespace(
        is_initialized=lambda: True,
        get_rank=lambda: broadcast.rank.value,
        get_world_size=lambda: PROCESSES,
        broadcast=broadcast,
    )
    monkeypatch.setattr(feed, "dist", group)
    with ThreadPoolExecutor(PROCESSES) as pool:
        for batches, decoded in pool.map(as_rank, range(PROCESSES)):
            assert decoded == blocks / PROCESSES
            torch.testing.assert_close(batches, alone, rtol=0, atol=0)
