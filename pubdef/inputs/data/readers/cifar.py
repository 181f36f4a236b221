"""CIFAR-10 and CIFAR-100 through torchvision, which checks each pickle's hash before it opens it."""

from functools import partial
from pathlib import Path

import numpy as np

from pubdef.inputs.data.dataset import Classes, Dataset, MissingDataError, Part
from pubdef.inputs.data.settings import Split
from pubdef_core.errors import PubDefError

_FOLDERS = {"cifar10": "cifar-10-batches-py", "cifar100": "cifar-100-python"}


def cifar_root(root: Path, name: str) -> Path:
    """The folder that torchvision calls the root. A user may name the one inside it."""
    if (root / _FOLDERS[name]).is_dir():
        return root
    if root.name == _FOLDERS[name] and root.is_dir():
        return root.parent
    raise MissingDataError(f"{root} has no {_FOLDERS[name]}. Point data.root at a copy, or leave it out.")


def read_cifar(root: Path, name: str) -> Dataset:
    root = cifar_root(root, name)
    from torchvision.datasets import CIFAR10, CIFAR100

    load = {"cifar10": CIFAR10, "cifar100": CIFAR100}[name]
    parts: dict[Split, Part] = {}
    for split in ("train", "test"):
        try:
            data = load(root, train=split == "train")
        except RuntimeError as error:
            raise PubDefError(
                f"{root / _FOLDERS[name]} is incomplete or damaged. Delete it and get it again."
            ) from error
        parts[split] = Part.of_array(partial(np.asarray, data.data), np.array(data.targets))
    return Dataset(Classes(data.classes), parts, lambda: name, (3, 32, 32))
