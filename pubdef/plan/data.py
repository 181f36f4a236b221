"""The jobs that describe the data and store its splits."""

import math
from pathlib import Path

from pubdef.inputs.data.copies import COPIES_REVISION
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef.plan.job import Cost, Job
from pubdef.plan.plan import TASK, Plan
from pubdef.study.identity import identity, resolved
from pubdef_core.attacks.request import TRAINING_SPLITS
from pubdef_core.data.layout import CHUNK_FOLDERS, STORE_FILES, count_blocks, stored_training_shape
from pubdef_core.provenance import digest

DECODING_REVISION = 2
"""Of how a user's pictures are read. Raising the script's revision would store public data sets anew too."""
_SIZES: dict[Split, tuple[str, ...]] = {
    "test": ("test_size",),
    "validation": ("validation_size",),
    "public": ("validation_size", "public_size"),
    "train": ("validation_size", "public_size", "train_size"),
}


def _cost(plan: Plan, split: Split) -> Cost:
    shape = plan.dataset.shape
    stored = stored_training_shape(shape) if split in TRAINING_SPLITS else shape
    files = STORE_FILES + count_blocks(shape, plan.sizes[split]) * (1 + CHUNK_FOLDERS)
    return Cost(disk=0.9 * plan.sizes[split] * math.prod(stored), files=files)


def define_data(plan: Plan) -> None:
    """Each job gets just the keys that it depends on. The signature stands for the files."""
    data, signature = plan.study.data, plan.dataset.signature
    owner = plan.study.owner if plan.study.owner and plan.study.owner.has_transform else None
    if data.folder or owner:
        reader = owner and identity(owner.model_copy(update={"weights": None, "file": None}))
        signature = digest(signature, resolved(reader), DECODING_REVISION)

    def settings(*used: str) -> dict[str, object]:
        unused = {"flip", "test_size", *_SIZES["train"]}.difference(used)
        spec = data.model_copy(update={key: DataSpec.model_fields[key].default for key in unused})
        return {"spec": spec, "signature": signature}

    plan.jobs[TASK] = Job("describe_data", {}, settings(), extras={"owner": owner})
    for split, keys in _SIZES.items():
        cost = _cost(plan, split)
        own = settings(*keys) | {"split": split}
        if split == "test" and plan.dataset.copies:
            own["signature"] = digest(signature, plan.dataset.copies, COPIES_REVISION)
        plan.jobs[Path(f"data/{split}.zarr")] = Job(
            "prepare_data", {"task": TASK}, own, cost, extras={"owner": owner}
        )
