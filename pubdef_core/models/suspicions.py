"""What a model's answers on clean images betray of a mistake in setting it up."""

import math
import re
from collections.abc import Sequence
from textwrap import shorten

import numpy as np


def clearly_better(right: np.ndarray, than: np.ndarray) -> bool:
    """McNemar's test at two standard deviations, on which images each of two models gets right."""
    gained, lost = int((right & ~than).sum()), int((than & ~right).sum())
    return gained > lost and gained - lost >= 2 * math.sqrt(gained + lost)


def _natural(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def other_order(predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> str | None:
    """Says so if the answers fit the classes better as another library sorts them."""
    numbers = {name: number for number, name in enumerate(classes)}
    for library, order in (("timm", sorted(classes, key=_natural)), ("torchvision", sorted(classes))):
        right = np.array([*map(numbers.get, order), len(classes)])[predicted] == labels
        if clearly_better(right, predicted == labels):
            ours, theirs = (shorten(", ".join(names), 300, placeholder=" …") for names in (classes, order))
            return (
                f"The model gets {np.mean(predicted == labels):.0%} right in the data's class order "
                f"({ours}), and {right.mean():.0%} in {library}'s ({theirs}). "
                "Give it 'classes' in the order that it was trained with."
            )
    return None


def uselessness(predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> str | None:
    """Chance is the share of the commonest class, which a constant answer gets."""
    commonest = int(np.bincount(labels).argmax())
    right, constant = predicted == labels, labels == commonest
    if constant.all() or right.mean() > constant.mean() + 0.1 * (1 - constant.mean()):
        return None
    if clearly_better(right, constant):
        return None
    return (
        f"The model is useless on these images: it gets {right.mean():.0%} right, and always answering "
        f"'{classes[commonest]}' gets {constant.mean():.0%}. Attacks made on it, or against it, say little."
    )
