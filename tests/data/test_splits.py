import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pubdef.inputs.data.dataset import Part
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.splits import fair_sample, interleave, select_splits
from pubdef.study.ladder import race_rounds
from pubdef_core.errors import PubDefError

MIXED = np.random.default_rng(0).integers(10, size=1000)
SORTED = np.repeat(np.arange(10), 100)


def select(train, test, *, tracks=None, validation=None, **sizes):
    labels = {"train": train, "validation": validation, "test": test}
    parts = {
        name: Part(values, None, tracks=tracks if name == "train" else None)
        for name, values in labels.items()
        if values is not None
    }
    splits = select_splits(parts, DataSpec(npz="any.npz", **sizes))
    return {name: selection.index.tolist() for name, selection in splits.items()}


def test_mixed_data_keeps_its_order_with_validation_first():
    assert select(MIXED, MIXED, public_size=200, train_size=50, test_size=7) == {
        "validation": list(range(100)),
        "public": list(range(100, 300)),
        "train": list(range(300, 350)),
        "test": list(range(7)),
    }


@pytest.mark.parametrize("labels", [MIXED, SORTED])
def test_splits_are_disjoint_and_sizes_move_only_their_own_split(labels):
    whole = select(labels, labels, public_size=200)
    assert sorted(whole["validation"] + whole["public"] + whole["train"]) == list(range(1000))
    fewer = select(labels, labels, public_size=200, train_size=30, test_size=20)
    assert fewer == whole | {"train": whole["train"][:30], "test": whole["test"][:20]}


def test_ten_thousand_imagenet_images_are_ten_of_each_class():
    labels = np.repeat(np.arange(1000), 50)
    assert set(np.bincount(labels[select(None, labels, test_size=10_000)["test"]])) == {10}


@pytest.mark.parametrize("labels", [np.tile(SORTED, 2), SORTED[::-1], np.repeat(np.arange(10), 2)])
def test_other_class_by_class_orders_are_mixed_too(labels):
    assert set(labels[select(None, labels, test_size=10)["test"]]) == set(range(10))


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5))
def test_every_prefix_holds_each_class_in_proportion(counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    order = interleave(labels)
    assert sorted(order) == list(range(len(labels)))
    seen = np.eye(len(counts))[labels[order]].cumsum(0)
    due = np.outer(np.arange(1, len(labels) + 1), counts) / len(labels)
    assert np.abs(seen - due).max() <= (len(counts) + 1) / 2


def test_a_track_stays_in_one_split():
    tracks = np.arange(1000) // 25
    splits = select(SORTED, None, tracks=tracks, validation_size=60, public_size=110)
    assert {name: len(index) for name, index in splits.items()} == {
        "test": 200,
        "validation": 60,
        "public": 110,
        "train": 600,
    }
    assert sum(len(set(tracks[index])) for index in splits.values()) == 40


def test_own_validation_images_leave_the_training_images_whole():
    splits = select(MIXED, MIXED, validation=MIXED[:40])
    assert (len(splits["train"]), len(splits["validation"])) == (1000, 40)


@pytest.mark.parametrize(
    ("train", "key", "size"),
    [
        (MIXED, "test_size", 1001),
        (MIXED, "train_size", 901),
        (MIXED, "validation_size", 1000),
        (MIXED, "public_size", 900),
        (None, "train_size", 1),
        (None, "public_size", 1),
    ],
)
def test_a_size_beyond_the_data_names_its_key(train, key, size):
    with pytest.raises(PubDefError, match=f"data.{key}"):
        select(train, MIXED, **{key: size})


@pytest.mark.parametrize(
    ("counts", "first_round"), [([1080, 1080, 20, 20], 200), ([550] * 4, 50), ([1] * 2000 + [2] * 100, 50)]
)
def test_no_race_begins_before_it_has_met_the_rare_classes(counts, first_round):
    labels = np.repeat(np.arange(len(counts)), counts)
    fewest = fair_sample(labels[interleave(labels)])
    assert race_rounds(len(labels), 20, fewest)[0].images == first_round
