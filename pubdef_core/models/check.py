"""A model's clean accuracy, measured before anything relies on it."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pubdef_core.artifacts import write_json
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import job_device
from pubdef_core.errors import PubDefError
from pubdef_core.models.card import read_card
from pubdef_core.models.classifier import Classifier, Single
from pubdef_core.models.folder import load_model
from pubdef_core.models.predict import RANDOM, Predictor, example_from
from pubdef_core.models.suspicions import clearly_better, other_order, uselessness

IMAGES = 2000
SHORTFALL = 5.0
"""Points below the published figure that stop a run, beyond three standard errors of the measurement."""
CAUSES = (
    "The likely causes are the normalisation ('mean' and 'std'), the order of the labels ('classes') and the "
    "input size. If the figure is expected, set 'accuracy: 0' on this model."
)
TRIAL_IMAGES = 200
"""Images on which other statistics are tried."""
STATISTICS = {
    "ImageNet's statistics": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "CIFAR-10's statistics": ([0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]),
    "MNIST's statistics": ([0.1307], [0.3081]),
    "pixels in [-1, 1]": ([0.5], [0.5]),
    "pixels in 0..255": ([0.0], [1 / 255]),
}


def complaint(measured: float, published: float | None, images: int, classes: int) -> str | None:
    if published == 0:
        return None
    if published and measured < published - SHORTFALL - 3 * math.sqrt(published * (100 - published) / images):
        return f"far below its published {published:g}%"
    chance = 100 / classes
    if measured < chance + min(0.1 * (100 - chance), 9 * chance):
        return f"near the {chance:.3g}% of chance"
    return None


def _better_statistics(model: Classifier, clean: ImageStore, right: np.ndarray) -> Iterator[str]:
    """For a model that was given no statistics, the common ones that do best, if they do clearly better."""
    right = right[:TRIAL_IMAGES]
    if not isinstance(model, Single) or model.mean is not None or not clearly_better(right | True, right):
        return
    steps, example, trials = model.blueprint.preprocessing, example_from(clean, job_device()), {}
    for name, (mean, std) in STATISTICS.items():
        if len(mean) in (1, steps.channels or clean.task.shape[0]):
            tried = {"preprocessing": steps.model_copy(update={"mean": mean, "std": std})}
            try:
                predictor = Predictor(
                    Single(model.network, model.blueprint.model_copy(update=tried)), example
                )
                trials[name] = predictor.first(clean, len(right)) == clean.labels[: len(right)]
            except PubDefError:
                continue  # The model refuses such pixels, so they are not what it lacks.
    best = max(trials, key=lambda name: trials[name].sum(), default=None)
    if best and clearly_better(trials[best], right):
        mean, std = STATISTICS[best]
        yield (
            f"The model has no 'mean' and 'std', and {best} raise its clean accuracy from {right.mean():.0%} "
            f"to {trials[best].mean():.0%} on {len(right)} images. If it was trained so, give it "
            f"mean: {mean}, std: {str(std).replace(str(1 / 255), '1/255')}."
        )


def check_model(folder: Path, *, model: Path, images: Path, published: float | None, trained: bool) -> None:
    """A source that was `trained` here and did not learn is marked. Any other model far off stops the run."""
    clean, classifier = ImageStore(images), load_model(model)
    count, predictor = min(len(clean), IMAGES), Predictor(classifier, example_from(clean, job_device()))
    predicted, labels = predictor.first(clean, count), clean.labels[:count]
    measured = float(100 * np.mean(predicted == labels))
    problem = complaint(measured, published, count, len(clean.task.classes))
    found = [*read_card(model)["provenance"].get("warnings", []), *[RANDOM] * predictor.is_random]
    if not trained and (problem or published is None):
        if order := other_order(predicted, labels, clean.task.classes):
            raise PubDefError(f"{model}: {order} If its order is right, set 'accuracy: 0' on this model.")
        found += _better_statistics(classifier, clean, predicted == labels)
    record: dict[str, object] = {"accuracy": measured, "images": count, "published": published or None}
    if problem and trained and not published:
        record["failed"] = True
        found.append(
            f"It did not learn the task: it gets {measured:.1f}% of {count} clean images right, {problem}."
        )
    elif problem:
        retrain = "Train it for more epochs or at another learning rate, or set 'accuracy: 0'."
        advice = " ".join([*found, retrain if trained else CAUSES])
        raise PubDefError(f"{model} gets {measured:.1f}% of {count} clean images right, {problem}. {advice}")
    elif published != 0 and (useless := uselessness(predicted, labels, clean.task.classes)):
        found.append(useless)
    write_json(folder / "accuracy.json", record | ({"warnings": found} if found else {}))
