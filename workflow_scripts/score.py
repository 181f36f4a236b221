"""Scores one model on many cells."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pubdef.inputs.data.learnt import refuse_learnt, stored_checksums
from pubdef.inputs.models.folder import learnt_by
from pubdef.inputs.models.settings import ModelSpec
from pubdef.jobs.asking import discard
from pubdef.jobs.setup_check import uselessness, verify
from pubdef.jobs.target import Target
from pubdef.report import race
from pubdef.study.requests import Cell
from pubdef_core.attacks.surrogate import no_gradient_error
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.evaluation.predictions import Predictions, Scored, write_predictions
from pubdef_core.models.abstention import top_classes

ANSWERS = "answers"
"""Where a scoring job keeps a function's answers until it has them all."""
NARROWED = (
    "The model is scored on the data's classes alone ('narrow'). As deployed it may also answer with others, "
    "so its accuracy there can only be lower."
)


def _failed(cell: Cell) -> bool:
    """Whether the cell's source was trained here and failed to learn."""
    return bool(cell.check and json.loads((cell.check / "accuracy.json").read_bytes()).get("failed"))


def _answers(
    target: Target, stores: Sequence[AttackStore], count: int, earlier: Sequence[Predictions]
) -> list[np.ndarray]:
    """Return the answers on the clean images, and then on each store.

    `earlier` are the rungs that had as many images. What the last of them holds is not asked again.
    """
    wanted = {"": None} | {store.path.as_posix(): store for store in stores}
    known = {}
    if earlier:
        for number, cell in enumerate(earlier[-1].cells):
            if cell.store in wanted:
                known[cell.store] = earlier[-1].predicted(number)
    new = {name: store for name, store in wanted.items() if name not in known}
    if new:
        known.update(zip(new, target.answers(list(new.values()), count), strict=True))
    return [known[""], *(known[store.path.as_posix()] for store in stores)]


def _require_gradients(cells: Sequence[Cell], stores: Sequence[AttackStore], target: Target) -> None:
    """Refuse an attack from a source with no gradient, unless that source is the target itself."""
    for cell, store in zip(cells, stores, strict=True):
        cause = store.attributes.get("no_gradient")
        if cause and store.attributes["source_digest"] != target.card["digest"]:
            raise no_gradient_error(f"The source '{cell.source}'", cause)


def score(
    folder: Path,
    *,
    model: Path,
    images: Path,
    cells: Sequence[Cell],
    seed: int,
    limit: int | None = None,
    rungs: Sequence[Path] = (),
    spec: ModelSpec | None = None,
    results: Path = Path(),
    kept: Path = Path(".pubdef/predictions"),
) -> None:
    """Store the model's predictions on the first `limit` images, clean and under each cell.

    `rungs` are its earlier scores in a search. `spec` is given for a `predict` function, whose accuracy is
    checked here. `kept` is the cache of predictions, within the `results`.
    """
    clean = ImageStore(images)
    if clean.attributes.get("split") == "test":
        refuse_learnt(learnt_by(model), stored_checksums(images), clean.files)
    target = Target(model, clean, seed, results / kept, folder / ANSWERS)
    card = target.card
    count = min(len(clean), limit or len(clean))
    labels = clean.labels[:count]
    cells = [cell for cell in cells if not _failed(cell)]
    stores = [AttackStore(cell.store, clean) for cell in cells]
    _require_gradients(cells, stores, target)

    below = [Predictions(rung) for rung in rungs]
    on_same_images = [scores for scores in below if len(scores.labels) == count]
    predicted = _answers(target, stores, count, on_same_images)

    warnings = []
    if card.get("blueprint", {}).get("narrow"):
        warnings.append(NARROWED)
    if target.is_function:  # No check has seen it.
        answers = top_classes(predicted[0][0])
        if spec:
            verify(model, answers, labels, clean.task, spec)
        useless = uselessness(answers, labels, clean.task.classes)
        if useless:
            warnings.append(useless)
    scored = [Scored(), *map(target.described, cells, stores, predicted[1:])]
    for scorer in target.scorers:
        warnings += scorer.warnings
    for scores in on_same_images:
        warnings += scores.attributes["warnings"]

    attributes = {
        "model": model.as_posix(),
        "model_digest": card["digest"],
        "policy": card.get("policy"),
        "members": target.row_members,
        "against": card["provenance"].get("against", []),
        "seed": seed,
        "classes": clean.task.classes,
        "stopped": [entry.stored() for entry in race.stopped(below, scored)],
        "warnings": list(dict.fromkeys(warnings)),
    }
    if below:
        attributes["effort"] = race.effort(below)
    if target.abstention:
        attributes["abstention"] = target.abstention.settings()
    counted = target.counted(predicted)
    write_predictions(folder, scored, predicted, counted, labels, attributes, **clean.coordinates(count))
    discard(folder / ANSWERS)
