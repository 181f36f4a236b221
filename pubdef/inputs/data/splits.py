"""Which images go to which split, and in what order. Neither depends on the study's seed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pubdef.inputs.data.copies import Contents, contents_of, distinct_rows
from pubdef.inputs.data.dataset import Dataset, Part
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef_core.errors import PubDefError

VALIDATION_SHARE = 0.1
AUDIT_TEST_SHARE = 0.3
"""Of a user's images, where an audit splits them in order to harden."""
HELD_OUT_TEST_SHARE = 0.2
"""Of the training images, where a data set comes without its test images."""
MISSED_WEIGHT = 0.1
"""By how much more the classes that a sample lacks may count in a balanced figure than in a plain one."""


@dataclass(frozen=True)
class Selection:
    part: Split
    index: np.ndarray
    """Positions in that part."""
    copies: int = 0
    """How many were left out, as copies of other test images or of training or validation images."""


def interleave(labels: np.ndarray) -> np.ndarray:
    """A fixed order in which every prefix holds each class in proportion to its size."""
    # RandomState's stream is frozen across NumPy's releases; Generator's is not.
    shuffled = np.random.RandomState(0).permutation(len(labels))
    _, classes, counts = np.unique(labels[shuffled], return_inverse=True, return_counts=True)
    rank = np.empty(len(labels))
    rank[np.argsort(classes, kind="stable")] = np.arange(len(labels)) - np.repeat(
        counts.cumsum() - counts, counts
    )
    return shuffled[np.argsort((rank + 0.5) / counts[classes], kind="stable")]


def fair_sample(labels: np.ndarray) -> int:
    """How many of the first images hold the classes that weigh far more in a class-balanced figure."""
    _, firsts, counts = np.unique(labels, return_index=True, return_counts=True)
    extra_weight = 1 / len(counts) - counts / len(labels)
    latest_first = np.argsort(-firsts)
    missed = np.cumsum(extra_weight[latest_first])
    needed = firsts[latest_first][missed > MISSED_WEIGHT]
    return int(needed.max(initial=0)) + 1


def _is_class_by_class(labels: np.ndarray) -> bool:
    """Whether each class is one run, or the label changes less than half as often as in a random order."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    changes = np.count_nonzero(np.diff(labels))
    one_run_each = 0 < changes < len(shares) < len(labels)
    return bool(one_run_each or changes < (len(labels) - 1) * (1 - np.square(shares).sum()) / 2)


def _mixed(index: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return index[interleave(labels[index])] if _is_class_by_class(labels[index]) else index


class _InOrder:
    """Deals out a part's images from the front. A track is never dealt twice."""

    def __init__(self, name: Split, part: Part) -> None:
        self.name = name
        self.labels = part.labels
        self.tracks = part.tracks
        if self.tracks is None:
            self.left = _mixed(np.arange(len(self.labels)), self.labels)
        else:
            _, first, track = np.unique(self.tracks, return_index=True, return_inverse=True)
            turn = np.argsort(interleave(self.labels[first]))
            self.left = np.argsort(turn[track], kind="stable")

    def take(self, count: int) -> Selection:
        taken = self.left[:count]
        self.left = self.left[count:]
        if self.tracks is not None:
            self.left = self.left[~np.isin(self.tracks[self.left], self.tracks[taken])]
            taken = taken[interleave(self.labels[taken])]
        return Selection(self.name, taken)

    def in_order(self, index: np.ndarray) -> np.ndarray:
        return _mixed(np.sort(index), self.labels)

    def count_of(self, share: float) -> int:
        """How many images make this share of those that are left."""
        return max(1, int(len(self.left) * share))


class _ByContent:
    """Deals out a part's images by their checksums, so that an image's split depends on no other image."""

    def __init__(self, name: Split, part: Part, checksums: np.ndarray) -> None:
        self.name = name
        self.labels = part.labels
        self.lots = lots_of(checksums)
        self.left = np.argsort(checksums, kind="stable")
        self.dealt = 0.0
        """The lots below this belong to the splits that have been dealt by share."""

    def take(self, count: int) -> Selection:
        taken = self.left[:count]
        self.left = self.left[count:]
        return Selection(self.name, self.in_order(taken))

    def in_order(self, index: np.ndarray) -> np.ndarray:
        by_lot = index[np.argsort(self.lots[index], kind="stable")]
        return by_lot[interleave(self.labels[by_lot])]

    def count_of(self, share: float) -> int:
        """How many images have their lot in the next such share of what is left."""
        self.dealt += share * (1 - self.dealt)
        return int(np.count_nonzero(self.lots[self.left] < self.dealt))


_Dealer = _InOrder | _ByContent


def lots_of(checksums: np.ndarray) -> np.ndarray:
    """Each image's place in [0, 1). Those below `test_share` are the test images."""
    return (checksums >> np.uint64(11)) / 2**53


def _take_all(dealer: _Dealer) -> Selection:
    return dealer.take(len(dealer.left))


def is_split_by_content(parts: Mapping[Split, Part], spec: DataSpec) -> bool:
    """Whether we draw the test images of a user's data, or a share of their files for validation.

    The frames of a track must stay together, whatever each one shows.
    """
    if spec.name or any(part.tracks is not None for part in parts.values()):
        return False
    if spec.test_share or "test" not in parts:
        return True
    draws_validation = "train" in parts and "validation" not in parts and not spec.validation_size
    return spec.folder is not None and draws_validation


def _first(selection: Selection, count: int | None, split: Split) -> Selection:
    if count and count > len(selection.index):
        after = " after those set aside for validation and public sources" if split == "train" else ""
        if selection.copies:
            after = f" after {selection.copies:,} copies are left out"
        raise PubDefError(
            f"data.{split}_size is {count:,}, but the data has only {len(selection.index):,} {split} "
            f"images{after}. Lower it, or leave it out to use them all."
        )
    return replace(selection, index=selection.index[:count])


def _without_copies(
    test: Selection, dealer: _Dealer, training: _Dealer | None, contents: Mapping[Split, Contents]
) -> Selection:
    """Keep the first of each set of copies, unless one of the set is a training or validation image.

    They come in the order that they would have with no copies.
    """
    index = np.sort(test.index)
    groups = contents[test.part].groups[index]
    kept = np.zeros(len(groups), bool)
    kept[distinct_rows(groups)] = True
    if "validation" in contents:
        kept &= ~np.isin(groups, contents["validation"].groups)
    if training:
        kept &= ~np.isin(groups, contents[training.name].groups[training.left])
    if not kept.any():
        raise PubDefError(
            f"All {len(groups):,} test images are copies or near-copies of training or validation images. "
            "Test on images that the model has never seen, such as those of other scenes."
        )
    if kept.all():
        return test
    return Selection(test.part, dealer.in_order(index[kept]), copies=int(np.count_nonzero(~kept)))


def _training_images(
    parts: Mapping[Split, Part], spec: DataSpec, contents: Mapping[Split, Contents]
) -> _Dealer | None:
    if spec.test_share and {"train", "test"} <= parts.keys():
        raise PubDefError(
            "data.test_share is set, and the data has training and test images already. Remove it."
        )
    if "train" not in parts and not spec.test_share:
        return None
    name: Split = "train" if "train" in parts else "test"
    if contents and is_split_by_content(parts, spec):
        return _ByContent(name, parts[name], contents[name].checksums)
    return _InOrder(name, parts[name])


def _drawn_test_images(training: _Dealer, spec: DataSpec) -> Selection:
    count = training.count_of(spec.test_share or HELD_OUT_TEST_SHARE)
    if not count:
        raise PubDefError(
            f"None of the {len(training.left):,} images falls to the test split. "
            "Add images, or raise data.test_share."
        )
    return training.take(count)


def select_splits(
    parts: Mapping[Split, Part], spec: DataSpec, contents: Mapping[Split, Contents] | None = None
) -> dict[Split, Selection]:
    """The splits that have images. Training images go to validation, then to public, then to train."""
    training = _training_images(parts, spec, contents or {})
    if training and (spec.test_share or "test" not in parts):
        dealer = training
        test = _drawn_test_images(training, spec)
    else:
        dealer = _InOrder("test", parts["test"])
        test = _take_all(dealer)
    if contents:
        test = _without_copies(test, dealer, training, contents)
    splits: dict[Split, Selection] = {"test": _first(test, spec.test_size, "test")}
    if training is None:
        for key in ("train_size", "validation_size", "public_size"):
            if getattr(spec, key):
                raise PubDefError(
                    f"data.{key} is set, but there are test images only. Remove it, add training images, "
                    "or split these with data.test_share."
                )
        return splits

    available = len(training.left)
    if "validation" in parts:
        own = _take_all(_InOrder("validation", parts["validation"]))
        splits["validation"] = _first(own, spec.validation_size, "validation")
    else:
        count = spec.validation_size or max(1, training.count_of(VALIDATION_SHARE))
        splits["validation"] = training.take(count)
    if spec.public_size:
        splits["public"] = training.take(spec.public_size)
    if not len(training.left):
        raise PubDefError(
            f"None of the {available:,} training images is left to train on. "
            "Lower data.validation_size or data.public_size, or add images."
        )
    splits["train"] = _first(_take_all(training), spec.train_size, "train")
    return splits


def splits_of(dataset: Dataset, spec: DataSpec) -> dict[Split, Selection]:
    return select_splits(dataset.parts, spec, contents_of(dataset, spec))
