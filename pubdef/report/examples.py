"""Clean, perturbation and attacked images of a cell, ready to embed in a page."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.evaluation.predictions import NO_CLASS_NAMES, Predictions

LONGEST_SIDE = 256


@dataclass(frozen=True)
class Example:
    clean: str
    perturbation: str
    attacked: str
    label: str
    answer: str
    right: bool


def data_address(pixels: np.ndarray) -> str:
    """(channel, y, x) on the 0..255 scale as a PNG."""
    levels = np.rint(pixels).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(levels.transpose(1, 2, 0) if len(levels) == 3 else levels[0])
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.NEAREST)
    image.save(buffer := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def examples(scores: Predictions, cell: int, clean: ImageStore, count: int = 3) -> list[Example]:
    """The first images that the attack turns from right to wrong, filled up with the first of the rest.

    There are none if the perturbations have been deleted to save space.
    """
    if not (path := Path(scores.cells[cell].store)).is_dir():
        return []
    fooled = (scores.correct[0] > 0.5) & (scores.correct[cell] < 0.5)
    store, answers, found = AttackStore(path, clean), scores.answers(cell), []
    for sample in np.argsort(~fooled, kind="stable")[:count]:
        block, offset = divmod(int(sample), clean.block_size)
        before, after = store.originals(block)[offset].astype(float), store[sample].astype(float)
        delta = after - before
        answer = answers[sample]
        label = scores.labels[sample]
        classes = [*clean.task.classes, *NO_CLASS_NAMES]
        pictures = before, 127.5 * (1 + delta / (np.abs(delta).max() or 1)), after
        first, second, third = map(data_address, pictures)
        found.append(Example(first, second, third, classes[label], classes[answer], bool(answer == label)))
    return found
