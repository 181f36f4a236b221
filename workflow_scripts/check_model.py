"""Measures a model's clean accuracy, and stops the run if it is far off."""

import math
from pathlib import Path

import numpy as np

from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.models.card import read_card
from pubdef.inputs.models.deployed import show_refusal
from pubdef.inputs.models.folder import load_model
from pubdef.inputs.models.function_predictor import predictor_of
from pubdef.inputs.models.settings import ModelSpec
from pubdef.jobs.alternatives import IMAGES, MEASURED_ON, Pictures, Subject
from pubdef.jobs.setup_check import complaint, uselessness, verify
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import job_device
from pubdef_core.errors import PubDefError
from pubdef_core.files import write_json
from pubdef_core.models.predict import example_from


def check_model(
    folder: Path,
    *,
    model: Path,
    images: Path,
    published: float | None,
    spec: ModelSpec | None = None,
    data: DataSpec | None = None,
) -> None:
    """Write `accuracy.json`, and compare the accuracy with the `published` one, or with chance.

    A ready-made model, which has a `spec`, stops the run if it is far off. One that was trained here and has
    no published accuracy is only marked as failed. `data` is given if the images were read for this model.
    """
    clean = ImageStore(images)
    task = clean.task
    classifier = load_model(model)
    card = read_card(model)
    device = job_device()
    if "in_memory" not in card:  # A caller's model is left as it is.
        show_refusal(classifier)
    count = min(len(clean), MEASURED_ON)
    predictor = predictor_of(classifier, example_from(clean, device))
    predicted = predictor.first(clean, count)
    labels = clean.labels[:count]
    measured = float(100 * np.mean(predicted == labels))
    warnings = [*card["provenance"].get("warnings", []), *predictor.warnings]
    record: dict[str, object] = {"accuracy": measured, "images": count, "published": published or None}

    def subject() -> Subject:
        """Gather what it takes to try other ways of reading the images."""
        blocks = clean.blocks[: math.ceil(IMAGES / clean.block_size)]
        first = np.concatenate([clean.read(block) for block in blocks])
        pictures = None
        if data and spec:
            pictures = Pictures(data, spec, task)
        return Subject(classifier, task, first, device, pictures)

    problem = None
    if spec:
        stated = spec.model_copy(update={"accuracy": published})
        verify(model, predicted, labels, task, stated, subject, is_source=model.parts[0] == "models")
    else:
        problem = complaint(measured, published, count, len(task.classes))
    if problem:
        result = f"gets {measured:.1f}% of {count} clean images right, {problem}."
        if published:
            advice = "Train it for more epochs or at another learning rate, or set 'accuracy: 0'."
            raise PubDefError(f"{model} {result} {advice}")
        record["failed"] = True
        warnings.append(f"It did not learn the task: it {result}")
    elif published != 0:
        useless = uselessness(predicted, labels, task.classes)
        if useless:
            warnings.append(useless)
    if warnings:
        record["warnings"] = warnings
    write_json(folder / "accuracy.json", record)
