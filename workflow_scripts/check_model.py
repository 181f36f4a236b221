"""Measures a model's clean accuracy, and stops the run if it is far off."""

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
    """A ready-made model, which has a `spec`, stops the run if it is far off. One trained here is marked.

    `data` is given for the model that the images were read for.
    """
    clean, classifier, device = ImageStore(images), load_model(model), job_device()
    if "in_memory" not in read_card(model):  # A caller's model is left as it is.
        show_refusal(classifier)
    count, predictor = min(len(clean), MEASURED_ON), predictor_of(classifier, example_from(clean, device))
    predicted, labels, task = predictor.first(clean, count), clean.labels[:count], clean.task
    measured = float(100 * np.mean(predicted == labels))
    found = [*read_card(model)["provenance"].get("warnings", []), *predictor.warnings]
    record: dict[str, object] = {"accuracy": measured, "images": count, "published": published or None}

    def subject() -> Subject:
        first = np.concatenate(
            [clean.read(block) for block in clean.blocks[: -(-IMAGES // clean.block_size)]]
        )
        return Subject(classifier, task, first, device, Pictures(data, spec, task) if data and spec else None)

    if spec:
        stating, is_source = spec.model_copy(update={"accuracy": published}), model.parts[0] == "models"
        verify(model, predicted, labels, task, stating, subject, is_source=is_source)
    elif problem := complaint(measured, published, count, len(task.classes)):
        result = f"gets {measured:.1f}% of {count} clean images right, {problem}."
        if published:
            advice = "Train it for more epochs or at another learning rate, or set 'accuracy: 0'."
            raise PubDefError(f"{model} {result} {advice}")
        record["failed"] = True
        found.append(f"It did not learn the task: it {result}")
    if (
        published != 0
        and "failed" not in record
        and (useless := uselessness(predicted, labels, task.classes))
    ):
        found.append(useless)
    write_json(folder / "accuracy.json", record | ({"warnings": found} if found else {}))
