"""The part of the `data` section that each split depends on."""

from typing import NamedTuple

from pubdef_core.plan.definitions import Cost
from pubdef_core.plan.plan import Plan
from pubdef_core.study.data import DataSpec, Split
from pubdef_core.study.identity import identity

_SIZES: dict[Split | None, tuple[str, ...]] = {
    None: (),
    "test": ("test_size",),
    "validation": ("validation_size",),
    "public": ("validation_size", "public_size"),
    "train": ("validation_size", "public_size", "train_size"),
}


class Images(NamedTuple):
    spec: DataSpec
    identity: DataSpec
    signature: str
    """Of the files, wherever they lie."""
    split: Split | None
    cost: Cost


def images(plan: Plan, split: Split | None = None) -> Images:
    """With no split, what the task depends on."""
    unused = {"flip", "test_size", *_SIZES["train"]}.difference(_SIZES[split])
    spec = plan.study.data.model_copy(update={key: DataSpec.model_fields[key].default for key in unused})
    cost = Cost(disk=0.9 * plan.outline.sizes[split] * plan.pixels if split else 0)
    return Images(spec, identity(spec), plan.outline.signature, split, cost)
