"""Decides which images go to which split, and in what order. Neither depends on the study's seed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pubdef.inputs.data.copies import Contents, contents_of, distinct_rows
from pubdef.inputs.data.dataset import Dataset, Part
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef_core.errors import PubDefError

VALIDATION_SHARE = 0.1
AUDIT_TEST_SHARE = 0.3
"""The share of a user's images that an audit keeps for testing, when it trains on the rest."""
HELD_OUT_TEST_SHARE = 0.2
"""The share of the training images that is held out, where a data set has no test images."""
MISSED_WEIGHT = 0.1
"""The classes that a sample lacks may weigh this much more in balanced accuracy than in plain accuracy."""


@dataclass(frozen=True)
class Selection:
    """The images of one split, in order."""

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
    class_starts = np.repeat(counts.cumsum() - counts, counts)
    rank_in_class = np.empty(len(labels))
    rank_in_class[np.argsort(classes, kind="stable")] = np.arange(len(labels)) - class_starts
    quantile = (rank_in_class + 0.5) / counts[classes]
    return shuffled[np.argsort(quantile, kind="stable")]


def fair_sample(labels: np.ndarray) -> int:
    """How many of the first images a sample needs, so that it misses no rare classes of much weight."""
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
    """Interleave these images if they are sorted by class. Otherwise keep their order."""
    if _is_class_by_class(labels[index]):
        return index[interleave(labels[index])]
    return index


class _InOrder:
    """Hands out a part's images from the front. The frames of a track never go to two splits."""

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
    """Hands out a part's images by their checksums, so that an image's split depends on no other image."""

    def __init__(self, name: Split, part: Part, checksums: np.ndarray) -> None:
        self.name = name
        self.labels = part.labels
        self.lots = lots_of(checksums)
        self.left = np.argsort(checksums, kind="stable")
        self.reserved = 0.0
        """Images whose lot is below this belong to the splits that `count_of` has already measured."""

    def take(self, count: int) -> Selection:
        taken = self.left[:count]
        self.left = self.left[count:]
        return Selection(self.name, self.in_order(taken))

    def in_order(self, index: np.ndarray) -> np.ndarray:
        by_lot = index[np.argsort(self.lots[index], kind="stable")]
        return by_lot[interleave(self.labels[by_lot])]

    def count_of(self, share: float) -> int:
        """Reserve this share of the remaining range of lots, and count the images that fall in it."""
        self.reserved += share * (1 - self.reserved)
        return int(np.count_nonzero(self.lots[self.left] < self.reserved))


_Splitter = _InOrder | _ByContent


def lots_of(checksums: np.ndarray) -> np.ndarray:
    """Each image's lot: a number in [0, 1) from its checksum. Those below `test_share` are test images."""
    return (checksums >> np.uint64(11)) / 2**53


def _take_all(splitter: _Splitter) -> Selection:
    return splitter.take(len(splitter.left))


def is_split_by_content(parts: Mapping[Split, Part], spec: DataSpec) -> bool:
    """Whether the images' checksums decide their splits.

    They do where we draw the test images of a user's data, or a share of their files for validation. They
    never do for tracks, whose frames must stay together.
    """
    if spec.name or any(part.tracks is not None for part in parts.values()):
        return False
    if spec.test_share or "test" not in parts:
        return True
    draws_validation = "train" in parts and "validation" not in parts and not spec.validation_size
    return spec.folder is not None and draws_validation


def _first(selection: Selection, count: int | None, split: Split) -> Selection:
    """Keep the first `count` images, or all of them if it is None."""
    if count and count > len(selection.index):
        after = ""
        if selection.copies:
            after = f" after {selection.copies:,} copies are left out"
        elif split == "train":
            after = " after those set aside for validation and public sources"
        raise PubDefError(
            f"data.{split}_size is {count:,}, but the data has only {len(selection.index):,} {split} "
            f"images{after}. Lower it, or leave it out to use them all."
        )
    return replace(selection, index=selection.index[:count])


def _without_copies(
    test: Selection, splitter: _Splitter, training: _Splitter | None, contents: Mapping[Split, Contents]
) -> Selection:
    """Drop the test images that copy a training image, a validation image or an earlier test image.

    The rest are put in the order that they would have had if the data had no copies.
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
    return Selection(test.part, splitter.in_order(index[kept]), copies=int(np.count_nonzero(~kept)))


def _training_images(
    parts: Mapping[Split, Part], spec: DataSpec, contents: Mapping[Split, Contents]
) -> _Splitter | None:
    if spec.test_share and {"train", "test"} <= parts.keys():
        raise PubDefError(
            "data.test_share is set, and the data has training and test images already. Remove it.",
            keys=["data.test_share"],
        )
    if "train" not in parts and not spec.test_share:
        return None
    name: Split = "train" if "train" in parts else "test"
    if contents and is_split_by_content(parts, spec):
        return _ByContent(name, parts[name], contents[name].checksums)
    return _InOrder(name, parts[name])


def _drawn_test_images(training: _Splitter, spec: DataSpec) -> Selection:
    count = training.count_of(spec.test_share or HELD_OUT_TEST_SHARE)
    if not count:
        raise PubDefError(
            f"None of the {len(training.left):,} images falls to the test split. "
            "Add images, or raise data.test_share.",
            keys=["data.test_share"],
        )
    return training.take(count)


def select_splits(
    parts: Mapping[Split, Part], spec: DataSpec, contents: Mapping[Split, Contents] | None = None
) -> dict[Split, Selection]:
    """The splits that have images. Training images go to validation, then to public, then to train."""
    training = _training_images(parts, spec, contents or {})
    if training and (spec.test_share or "test" not in parts):
        splitter = training
        test = _drawn_test_images(training, spec)
    else:
        splitter = _InOrder("test", parts["test"])
        test = _take_all(splitter)
    if contents:
        test = _without_copies(test, splitter, training, contents)
    splits: dict[Split, Selection] = {"test": _first(test, spec.test_size, "test")}
    if training is None:
        for key in ("train_size", "validation_size", "public_size"):
            if getattr(spec, key):
                raise PubDefError(
                    f"data.{key} is set, but there are test images only. Remove it, add training images, "
                    "or split these with data.test_share.",
                    keys=["data.test_share"],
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
