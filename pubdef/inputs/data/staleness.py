"""Checks whether stored images are still what the user's `preprocess` function makes.

The function may read any file, so it is called again on a few of the original pictures.
"""

import tempfile
from pathlib import Path

import numpy as np

from pubdef.inputs.data.dataset import Dataset, Picture
from pubdef.inputs.data.pixels import DEFAULT, WHITE, fit
from pubdef.inputs.data.prepare import own_transform, task_of
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.stores import ImageStore
from pubdef_core.data.task import Task

SAMPLE = 8
"""How many images of each store are made again."""


def _pictures(store: ImageStore, rows: np.ndarray, dataset: Dataset, scratch: Path) -> list[Picture]:
    """The originals of these rows. Files are found by name, since a new file moves the others' positions."""
    names = store.attributes.get("files")
    if names:
        return [dataset.root / names[row] for row in rows]
    part = dataset.parts[store.attributes["taken_from"]]
    return list(part.pictures(store.origins[rows], scratch))


class Rereading:
    """Decodes the data again, with the `preprocess` function as it is now."""

    def __init__(self, spec: DataSpec, owner: ModelSpec) -> None:
        self.dataset = read_dataset(spec)
        self.task: Task = task_of(self.dataset, spec, owner)
        self.own = own_transform(self.dataset, spec, owner, self.task.shape)
        self.white = spec.white_level or WHITE

    def matches(self, store: ImageStore) -> bool:
        if store.task != self.task:
            return False
        if not self.own:  # The function plays no part in the stored images.
            return True
        block = store.read(0)
        rows = np.linspace(0, len(block) - 1, min(SAMPLE, len(block)), dtype=int)
        decoding = self.task.decoding or DEFAULT
        with tempfile.TemporaryDirectory() as scratch:
            pictures = _pictures(store, rows, self.dataset, Path(scratch))
            for picture, stored in zip(pictures, block[rows], strict=True):
                pixels = fit(
                    picture,
                    task=self.task.shape,
                    stored=stored.shape,
                    white=self.white,
                    decoding=decoding,
                    own=self.own,
                )
                if not np.array_equal(pixels, stored):
                    return False
        return True
