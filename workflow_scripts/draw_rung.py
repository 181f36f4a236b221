"""Stores the test images of one rung of a race."""

from pathlib import Path

import numpy as np

from pubdef_core.data.splits import interleave
from pubdef_core.data.stores import ImageStore, write_images
from pubdef_core.study.race import Rung


def rung_rows(labels: np.ndarray, rung: Rung) -> np.ndarray:
    """Shuffled, with each class in proportion, whatever the order of the files."""
    return np.sort(interleave(labels)[rung.start : rung.stop])


def draw_rung(folder: Path, *, images: Path, rung: Rung) -> None:
    test = ImageStore(images)
    rows, size = rung_rows(test.labels, rung), test.block_size
    drawn = np.concatenate([test.read(b)[rows[rows // size == b] % size] for b in np.unique(rows // size)])
    blocks = (drawn[start : start + size] for start in range(0, len(rows), size))
    shape, labels = test.task.shape, test.labels[rows]
    write_images(folder, blocks, labels=labels, index=rows, shape=shape, task=test.task, attributes={})
