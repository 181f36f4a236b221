"""What planning knows of the data. It imports no torch and uses no network."""

from typing import get_args

import numpy as np

from pubdef.inputs.data.dataset import Dataset, MissingDataError, Part
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.readers.named import PUBLISHED, published_sizes
from pubdef.inputs.data.settings import DatasetInfo, DataSpec, Split
from pubdef.inputs.data.shapes import PHOTO_SHAPE, chosen_shape, task_shape
from pubdef.inputs.data.splits import Selection, fair_sample, is_split_by_content, select_splits, splits_of
from pubdef_core.provenance import digest


def dataset_info(spec: DataSpec) -> DatasetInfo:
    """Absent data gives estimates and `missing`. Data that is present and unusable is an error."""
    try:
        if spec.name and (sizes := published_sizes(spec)):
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
    return {split: len(splits[split].index) if split in splits else 0 for split in get_args(Split)}


def _estimate(spec: DataSpec) -> dict[Split, int]:
    """Sizes for absent data, with room for whatever the study asks of it."""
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
    facts = PUBLISHED[spec.name] if spec.name else None
    parts = {}
    for name, size in sizes.items():
        tracks = np.arange(size) // facts.frames if facts and facts.frames and name == "train" else None
        parts[name] = Part(np.zeros(size, np.int8), lambda *_: iter(()), tracks=tracks)
    if spec.classes:
        classes = 1000 if spec.classes == "imagenet" else len(spec.classes)
    else:
        classes = facts.classes if facts else 10
    return DatasetInfo(
        classes=classes,
        shape=chosen_shape(spec, facts.shape if facts else PHOTO_SHAPE),
        sizes=_sizes(select_splits(parts, spec)),
        signature=spec.name or "absent",
        missing=missing,
    )
