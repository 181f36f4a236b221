"""Which images go to which split, and in what order. Neither depends on the study's seed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pubdef_core.data.dataset import Part
from pubdef_core.errors import PubDefError
from pubdef_core.study.data import DataSpec, Split

VALIDATION_SHARE = 0.1
HELD_OUT_TEST_SHARE = 0.2
"""Of the training images, where a data set comes without its test images."""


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


def _is_class_by_class(labels: np.ndarray) -> bool:
    """Whether each class is one run, or the label changes less than half as often as in a random order."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    changes = np.count_nonzero(np.diff(labels))
    one_run_each = 0 < changes < len(shares) < len(labels)
    return bool(one_run_each or changes < (len(labels) - 1) * (1 - np.square(shares).sum()) / 2)


def _mixed(index: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return index[interleave(labels[index])] if _is_class_by_class(labels[index]) else index


class _Queue:
    """Deals out a part's images from the front. A track is never dealt twice."""

    def __init__(self, parts: Mapping[Split, Part], name: Split) -> None:
        self.name, self.labels, self.tracks = name, parts[name].labels, parts[name].tracks
        if self.tracks is None:
            self.left = _mixed(np.arange(len(self.labels)), self.labels)
        else:
            _, first, track = np.unique(self.tracks, return_index=True, return_inverse=True)
            turn = np.argsort(interleave(self.labels[first]))
            self.left = np.argsort(turn[track], kind="stable")

    def take(self, count: int) -> Selection:
        taken, self.left = self.left[:count], self.left[count:]
        if self.tracks is not None:
            self.left = self.left[~np.isin(self.tracks[self.left], self.tracks[taken])]
            taken = taken[interleave(self.labels[taken])]
        return Selection(self.name, taken)

    def take_all(self) -> Selection:
        return self.take(len(self.left))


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
    test: Selection, training: _Queue | None, fingerprints: Callable[[Split], np.ndarray]
) -> Selection:
    """Keep the first of each set of copies, unless one of the set is a training or validation image."""
    marks = fingerprints(test.part)[test.index]
    kept = np.zeros(len(marks), bool)
    kept[np.unique(marks, return_index=True)[1]] = True
    kept &= ~np.isin(marks, fingerprints("validation"))
    if training:
        kept &= ~np.isin(marks, fingerprints(training.name)[training.left])
    if not kept.any():
        raise PubDefError(
            f"All {len(marks):,} test images are copies or near-copies of training or validation images. "
            "Test on images that the model has never seen, such as those of other scenes."
        )
    return Selection(test.part, test.index[kept], copies=int(np.count_nonzero(~kept)))


def select_splits(
    parts: Mapping[Split, Part], spec: DataSpec, fingerprints: Callable[[Split], np.ndarray] | None = None
) -> dict[Split, Selection]:
    """The splits that have images. Training images go to validation, then to public, then to train."""
    if spec.test_share and {"train", "test"} <= parts.keys():
        raise PubDefError(
            "data.test_share is set, and the data has training and test images already. Remove it."
        )
    training = (
        _Queue(parts, "train") if "train" in parts else _Queue(parts, "test") if spec.test_share else None
    )
    if training and (spec.test_share or "test" not in parts):
        test = training.take(max(1, int(len(training.left) * (spec.test_share or HELD_OUT_TEST_SHARE))))
    else:
        test = _Queue(parts, "test").take_all()
    if fingerprints:
        test = _without_copies(test, training, fingerprints)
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
        own = _Queue(parts, "validation").take_all()
        splits["validation"] = _first(own, spec.validation_size, "validation")
    else:
        splits["validation"] = training.take(
            spec.validation_size or max(1, int(available * VALIDATION_SHARE))
        )
    if spec.public_size:
        splits["public"] = training.take(spec.public_size)
    if not len(training.left):
        raise PubDefError(
            f"None of the {available:,} training images is left to train on. "
            "Lower data.validation_size or data.public_size, or add images."
        )
    splits["train"] = _first(training.take_all(), spec.train_size, "train")
    return splits
