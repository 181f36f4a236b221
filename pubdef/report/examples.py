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
    """Three pictures as data addresses, the image's class, and the model's answer under attack."""

    clean: str
    perturbation: str
    attacked: str
    label: str
    answer: str
    right: bool


def data_address(pixels: np.ndarray) -> str:
    """Encode (channel, y, x) pixels from 0 to 255 as a PNG in a `data:` address."""
    levels = np.rint(pixels).clip(0, 255).astype(np.uint8)
    is_colour = len(levels) == 3
    image = Image.fromarray(levels.transpose(1, 2, 0) if is_colour else levels[0])
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.NEAREST)
    png = io.BytesIO()
    image.save(png, "PNG")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def _at_full_contrast(delta: np.ndarray) -> np.ndarray:
    """Stretch a perturbation to the range from 0 to 255, with grey for no change."""
    return 127.5 * (1 + delta / (np.abs(delta).max() or 1))


def examples(scores: Predictions, cell: int, clean: ImageStore, count: int = 3) -> list[Example]:
    """Take the first images that the attack turns from right to wrong, and others if those are too few.

    There are none if the perturbations have been deleted to save space.
    """
    path = Path(scores.cells[cell].store)
    if not path.is_dir():
        return []
    store = AttackStore(path, clean)
    classes = [*clean.task.classes, *NO_CLASS_NAMES]
    answers = scores.answers(cell)
    fooled = (scores.correct[0] > 0.5) & (scores.correct[cell] < 0.5)
    found = []
    for sample in np.argsort(~fooled, kind="stable")[:count]:
        block, offset = divmod(int(sample), clean.block_size)
        before = store.originals(block)[offset].astype(float)
        after = store[sample].astype(float)
        label = scores.labels[sample]
        answer = answers[sample]
        example = Example(
            clean=data_address(before),
            perturbation=data_address(_at_full_contrast(after - before)),
            attacked=data_address(after),
            label=classes[label],
            answer=classes[answer],
            right=bool(answer == label),
        )
        found.append(example)
    return found
