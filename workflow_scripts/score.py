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
    return bool(cell.check and json.loads((cell.check / "accuracy.json").read_bytes()).get("failed"))


def _answers(
    target: Target, stores: Sequence[AttackStore], count: int, earlier: Predictions | None
) -> list[np.ndarray]:
    """On the clean images, and then on each store. What an `earlier` rung holds is not asked again."""
    wanted = {"": None} | {store.path.as_posix(): store for store in stores}
    known = {}
    if earlier:
        cells = enumerate(earlier.cells)
        known = {cell.store: earlier.predicted(number) for number, cell in cells if cell.store in wanted}
    new = {name: store for name, store in wanted.items() if name not in known}
    if new:
        known |= zip(new, target.answers(list(new.values()), count), strict=True)
    return [known[""], *(known[store.path.as_posix()] for store in stores)]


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
    clean, kept = ImageStore(images), results / kept
    if clean.attributes.get("split") == "test":
        refuse_learnt(learnt_by(model), stored_checksums(images), clean.files)
    target, count = Target(model, clean, seed, kept, folder / ANSWERS), min(len(clean), limit or len(clean))
    card, labels, cells = target.card, clean.labels[:count], [cell for cell in cells if not _failed(cell)]
    stores = [AttackStore(cell.store, clean) for cell in cells]
    for cell, store in zip(cells, stores, strict=True):
        cause = store.attributes.get("no_gradient")
        if cause and store.attributes["source_digest"] != card["digest"]:
            raise no_gradient_error(f"The source '{cell.source}'", cause)
    below = [Predictions(rung) for rung in rungs]
    alike = [scores for scores in below if len(scores.labels) == count]
    predicted = _answers(target, stores, count, alike[-1] if alike else None)
    warnings = [NARROWED] if card.get("blueprint", {}).get("narrow") else []
    if target.is_function:  # No check has seen it.
        answers = top_classes(predicted[0][0])
        if spec:
            verify(model, answers, labels, clean.task, spec)
        warnings += filter(None, [uselessness(answers, labels, clean.task.classes)])
    scored = [Scored(), *map(target.described, cells, stores, predicted[1:])]
    warnings += [found for one in target.scorers for found in one.warnings]
    warnings += [found for scores in alike for found in scores.attributes["warnings"]]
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
    } | ({"effort": race.effort(below)} if below else {})
    if target.abstention:
        attributes["abstention"] = target.abstention.settings()
    write_predictions(
        folder,
        scored,
        predicted,
        target.counted(predicted),
        labels,
        attributes,
        **clean.coordinates(count),
    )
    discard(folder / ANSWERS)
