"""Describes the data for planning: its sizes, shape and signature. It needs no torch and no network."""

from typing import get_args

import numpy as np

from pubdef.inputs.data.dataset import Dataset, MissingDataError, Part
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.readers.named import PUBLISHED, Published, published_sizes
from pubdef.inputs.data.settings import DatasetInfo, DataSpec, Split
from pubdef.inputs.data.shapes import PHOTO_SHAPE, chosen_shape, task_shape
from pubdef.inputs.data.splits import Selection, fair_sample, is_split_by_content, select_splits, splits_of
from pubdef_core.provenance import digest

_UNKNOWN = Published(classes=10, shape=PHOTO_SHAPE, sizes={})
"""What a dry run assumes of a user's data while it is absent."""


def dataset_info(spec: DataSpec) -> DatasetInfo:
    """Describe the data. If it is absent, the sizes are estimates and `missing` says why."""
    try:
        if spec.name:
            sizes = published_sizes(spec)
            if sizes:
                return _from_sizes(spec, sizes)
        dataset = read_dataset(spec)
    except MissingDataError as error:
        return _from_sizes(spec, _estimate(spec), missing=str(error))
    splits = splits_of(dataset, spec)
    test = splits["test"]
    signature = dataset.signature()
    if is_split_by_content(dataset.parts, spec):
        signature = digest(signature, "split by content")
    return DatasetInfo(
        classes=len(dataset.classes.names),
        shape=task_shape(dataset, spec),
        sizes=_sizes(splits),
        copies=test.copies,
        untested=_untested(dataset, test) or None,
        fair_sample=fair_sample(dataset.parts[test.part].labels[test.index]),
        signature=signature,
    )


def _untested(dataset: Dataset, test: Selection) -> list[str]:
    """The classes that the data has images of, and the test split has none of."""
    present = np.concatenate([part.labels for part in dataset.parts.values()])
    tested = dataset.parts[test.part].labels[test.index]
    return [dataset.classes.names[label] for label in np.setdiff1d(present, tested)]


def _sizes(splits: dict[Split, Selection]) -> dict[Split, int]:
    sizes: dict[Split, int] = dict.fromkeys(get_args(Split), 0)
    for split, selection in splits.items():
        sizes[split] = len(selection.index)
    return sizes


def _estimate(spec: DataSpec) -> dict[Split, int]:
    """Guess the sizes of absent data, large enough for the splits that the study asks for."""
    if spec.name:
        return PUBLISHED[spec.name].sizes
    test = spec.test_size or 1_000
    if spec.labels and not (spec.test_share or spec.train_size or spec.validation_size or spec.public_size):
        return {"test": test}
    asked = (spec.train_size or 5_000) + (spec.validation_size or 0) + spec.public_size
    if spec.test_share:
        return {"test": int(max(2 * asked / (1 - spec.test_share), 2 * test / spec.test_share))}
    return {"train": 2 * asked, "test": test}


def _from_sizes(spec: DataSpec, sizes: dict[Split, int], missing: str | None = None) -> DatasetInfo:
    """Describe data that is not read, by splitting empty parts of these sizes."""
    facts = _UNKNOWN
    if spec.name:
        facts = PUBLISHED[spec.name]
    parts = {}
    for name, size in sizes.items():
        tracks = None
        if facts.frames and name == "train":
            tracks = np.arange(size) // facts.frames
        parts[name] = Part(np.zeros(size, np.int8), lambda *_: iter(()), tracks=tracks)
    classes = facts.classes
    if spec.classes == "imagenet":
        classes = 1000
    elif spec.classes:
        classes = len(spec.classes)
    return DatasetInfo(
        classes=classes,
        shape=chosen_shape(spec, facts.shape),
        sizes=_sizes(select_splits(parts, spec)),
        signature=spec.name or "absent",
        missing=missing,
    )
