"""Whether an audit splits a folder that has no split of its own, to keep training and testing apart."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pubdef.audit.recipe import HARDENED
from pubdef.inputs.data.copies import contents_of
from pubdef.inputs.data.dataset import Dataset
from pubdef.inputs.data.learnt import Learnt, learnt_from, refuse_learnt
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.splits import AUDIT_TEST_SHARE, lots_of, splits_of
from pubdef.inputs.models.folder import learnt_by
from pubdef_core.errors import PubDefError


class EarlierSplit(NamedTuple):
    """An earlier audit that split its images, with its share of test images and its data's signature."""

    folder: Path
    share: float
    signature: str


def _earlier_splits(results: Path | None) -> Iterator[EarlierSplit]:
    if results is None:
        return
    for file in sorted(results.glob("*/study.json")):
        with suppress(OSError, ValueError, KeyError):  # It split nothing, or is not ours to read.
            saved = json.loads(file.read_bytes())
            share = saved["study"]["data"]["test_share"]
            yield EarlierSplit(file.parent, share, saved["outline"]["signature"])


def _refuse_split_by_position(dataset: Dataset, results: Path | None) -> None:
    """Stop if an earlier release hardened a model on these images, which it split by their position.

    Only such a split has the files' own signature. Its model has no record of its training images.
    """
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
    """Return the share of the images to test on, or None to test on all of them.

    Images stay split once the model has `learnt` from some, or an audit in `results` has trained on some.
    """
    checksums = contents_of(dataset, spec)["test"].checksums
    present = frozenset(checksums.tolist())
    shares = []
    for earlier in _earlier_splits(results):
        if present & learnt_from(earlier.folder / "data/train.zarr"):
            shares.append(earlier.share)
    if present & learnt:
        shares.append(AUDIT_TEST_SHARE)
    if shares and lots_of(checksums).min() < shares[0]:  # Otherwise no image would be left to test on.
        return shares[0]
    if hardens:
        return AUDIT_TEST_SHARE
    if not learnt:
        _refuse_split_by_position(dataset, results)
    return None


def refuse_learnt_images(dataset: Dataset, spec: DataSpec, learnt: Learnt, results: Path | None) -> None:
    """Stop if the model was trained on some test images. Scoring would notice only after the first attack.

    A service or a converted file has no record of those, and may be any model that was hardened in `results`.
    """
    test = splits_of(dataset, spec)["test"]
    files = dataset.parts[test.part].files
    names = [f"image {row}" for row in test.index]
    if files:
        names = [files[row] for row in test.index]
    checksums = contents_of(dataset, spec)[test.part].checksums[test.index]
    refuse_learnt(learnt, checksums, names)
    if results and not learnt:
        for model in sorted(results.glob(f"*/defenses/{HARDENED}")):
            try:
                refuse_learnt(learnt_by(model), checksums, names, f"{model}, which this model may be,")
            except PubDefError as error:
                raise PubDefError(f"{error} If it is another model, give another --results folder.") from None
