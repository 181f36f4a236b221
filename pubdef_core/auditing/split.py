"""Whether an audit splits a folder that has no split of its own, to keep training and testing apart."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pubdef_core.auditing.recipe import HARDENED
from pubdef_core.data.copies import contents_of
from pubdef_core.data.dataset import Dataset
from pubdef_core.data.learnt import Learnt, learnt_from, refuse_learnt
from pubdef_core.data.splits import AUDIT_TEST_SHARE, splits_of
from pubdef_core.errors import PubDefError
from pubdef_core.study.data import DataSpec


class EarlierSplit(NamedTuple):
    folder: Path
    share: float
    signature: str


def _earlier_splits(results: Path | None) -> Iterator[EarlierSplit]:
    for file in sorted(results.glob("*/study.json")) if results else ():
        with suppress(OSError, ValueError, KeyError):
            saved = json.loads(file.read_bytes())
            yield EarlierSplit(
                file.parent, saved["study"]["data"]["test_share"], saved["outline"]["signature"]
            )


def _refuse_split_by_position(dataset: Dataset, results: Path | None) -> None:
    """Only such a split has the files' own signature, and what was hardened on it has no record."""
    for earlier in _earlier_splits(results):
        if earlier.signature == dataset.signature() and (earlier.folder / "defenses" / HARDENED).exists():
            raise PubDefError(
                f"{earlier.folder} split these images by their position, and they are now split by content. "
                "So the model that was hardened there has learnt from some test images. Harden it again. "
                "If you are auditing another model, give another --results folder."
            )


def kept_share(
    dataset: Dataset, spec: DataSpec, learnt: Learnt, results: Path | None, *, hardens: bool
) -> float | None:
    """The share of the images that tests. None means all of them.

    Images stay split once the model has `learnt` from some, or an audit in `results` has trained on some.
    """
    present = frozenset(contents_of(dataset, spec)["test"].checksums.tolist())
    for earlier in _earlier_splits(results):
        if present & learnt_from(earlier.folder / "data/train.zarr"):
            return earlier.share
    if hardens or present & learnt:
        return AUDIT_TEST_SHARE
    if not learnt:
        _refuse_split_by_position(dataset, results)
    return None


def refuse_learnt_images(dataset: Dataset, spec: DataSpec, learnt: Learnt) -> None:
    """Scoring checks this too, but only after the first attack."""
    test = splits_of(dataset, spec)["test"]
    files = dataset.parts[test.part].files
    names = [files[row] if files else f"image {row}" for row in test.index]
    refuse_learnt(learnt, contents_of(dataset, spec)[test.part].checksums[test.index], names)
