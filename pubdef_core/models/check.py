"""A model's clean accuracy, measured before anything relies on it."""

import math
from pathlib import Path

from pubdef_core.artifacts import write_json
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import job_device
from pubdef_core.errors import PubDefError
from pubdef_core.models.folder import load_model
from pubdef_core.models.predict import Predictor, example_from

IMAGES = 2000
SHORTFALL = 5.0
"""Points below the published figure that stop a run, beyond three standard errors of the measurement."""
CAUSES = (
    "The likely causes are the normalisation ('mean' and 'std'), the order of the labels ('classes') and the "
    "input size. If the figure is expected, set 'accuracy: 0' on this model."
)


def complaint(measured: float, published: float | None, images: int, classes: int) -> str | None:
    if published == 0:
        return None
    if published and measured < published - SHORTFALL - 3 * math.sqrt(published * (100 - published) / images):
        return f"far below its published {published:g}%"
    chance = 100 / classes
    if measured < chance + min(0.1 * (100 - chance), 9 * chance):
        return f"near the {chance:.3g}% of chance"
    return None


def check_model(folder: Path, *, model: Path, images: Path, published: float | None, trained: bool) -> None:
    clean = ImageStore(images)
    count = min(len(clean), IMAGES)
    measured = Predictor(load_model(model), example_from(clean, job_device())).accuracy(clean, count)
    if problem := complaint(measured, published, count, len(clean.task.classes)):
        advice = (
            "Train it for more epochs or at another learning rate, or set 'accuracy: 0'."
            if trained
            else CAUSES
        )
        raise PubDefError(f"{model} gets {measured:.1f}% of {count} clean images right, {problem}. {advice}")
    write_json(
        folder / "accuracy.json", {"accuracy": measured, "images": count, "published": published or None}
    )
