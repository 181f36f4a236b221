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
    checksums = contents_of(dataset, spec)["test"].checksums
    present = frozenset(checksums.tolist())
    shares = [
        e.share for e in _earlier_splits(results) if present & learnt_from(e.folder / "data/train.zarr")
    ]
    if present & learnt:
        shares.append(AUDIT_TEST_SHARE)
    if shares and lots_of(checksums).min() < shares[0]:
        return shares[0]
    if hardens:
        return AUDIT_TEST_SHARE
    if not learnt:
        _refuse_split_by_position(dataset, results)
    return None


def refuse_learnt_images(dataset: Dataset, spec: DataSpec, learnt: Learnt, results: Path | None) -> None:
    """Scoring checks a model's record too, but only after the first attack.

    A service or a converted file has no record, and may be any model that was hardened in `results`.
    """
    test = splits_of(dataset, spec)["test"]
    files = dataset.parts[test.part].files
    names = [files[row] if files else f"image {row}" for row in test.index]
    checksums = contents_of(dataset, spec)[test.part].checksums[test.index]
    refuse_learnt(learnt, checksums, names)
    if results and not learnt:
        for model in sorted(results.glob(f"*/defenses/{HARDENED}")):
            try:
                refuse_learnt(learnt_by(model), checksums, names, f"{model}, which this model may be,")
            except PubDefError as error:
                raise PubDefError(f"{error} If it is another model, give another --results folder.") from None
