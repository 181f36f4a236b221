"""The jobs that describe the data and store its splits."""

import math
from pathlib import Path

from pubdef.inputs.data.copies import COPIES_REVISION
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef.inputs.models.settings import ModelSpec
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import TASK, Plan
from pubdef.study.identity import identity, resolved
from pubdef_core.attacks.request import TRAINING_SPLITS
from pubdef_core.data.layout import CHUNK_FOLDERS, STORE_FILES, count_blocks, stored_training_shape
from pubdef_core.provenance import digest

DECODING_REVISION = 2
"""Raise it when a user's pictures are read differently. The script's revision also covers public data."""
_SIZE_KEYS: dict[Split, tuple[str, ...]] = {
    "test": ("test_size",),
    "validation": ("validation_size",),
    "public": ("validation_size", "public_size"),
    "train": ("validation_size", "public_size", "train_size"),
}
"""The keys of `data` that decide which images each split has."""


def _cost(plan: Plan, split: Split) -> Cost:
    shape = plan.dataset.shape
    files = STORE_FILES + count_blocks(shape, plan.sizes[split]) * (1 + CHUNK_FOLDERS)
    if split in TRAINING_SPLITS:
        shape = stored_training_shape(shape)
    return Cost(disk=0.9 * plan.sizes[split] * math.prod(shape), files=files)


def _narrowed(data: DataSpec, used: tuple[str, ...] = ()) -> DataSpec:
    """Reset `flip` and the sizes that a job does not use, so that changing those does not rerun it."""
    unused = {"flip", "test_size", *_SIZE_KEYS["train"]}.difference(used)
    return data.model_copy(update={key: DataSpec.model_fields[key].default for key in unused})


def _signature(plan: Plan, owner: ModelSpec | None) -> str:
    """Return a hash that stands for the data's files, and for the way in which they are read."""
    if not (plan.study.data.folder or owner):
        return plan.dataset.signature
    reader = None
    if owner:
        reader = identity(owner.model_copy(update={"weights": None, "file": None}))
    return digest(plan.dataset.signature, resolved(reader), DECODING_REVISION)


def define_data(plan: Plan) -> None:
    """Define the task's description, and a store for each split."""
    data = plan.study.data
    owner = plan.study.owner
    if owner and not owner.has_transform:
        owner = None
    signature = _signature(plan, owner)
    extras = {"owner": owner}

    plan.jobs[TASK] = Job(
        "describe_data", {}, {"spec": _narrowed(data), "signature": signature}, extras=extras
    )
    for split, keys in _SIZE_KEYS.items():
        settings = {"spec": _narrowed(data, keys), "signature": signature, "split": split}
        if split == "test" and plan.dataset.copies:
            settings["signature"] = digest(signature, plan.dataset.copies, COPIES_REVISION)
        job = Job("prepare_data", {"task": TASK}, settings, _cost(plan, split), extras=extras)
        plan.jobs[Path(f"data/{split}.zarr")] = job
