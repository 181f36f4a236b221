"""Scores one model on many cells, and then escalates the leading attacks if the study asks."""

import glob
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from pubdef_core import artifacts
from pubdef_core.attacks.surrogate import no_gradient_error
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.evaluation.asking import discard
from pubdef_core.evaluation.cache import model_key
from pubdef_core.evaluation.escalation import Search
from pubdef_core.evaluation.predictions import Predictions, Scored, write_predictions
from pubdef_core.evaluation.race import stopped
from pubdef_core.evaluation.target import Target
from pubdef_core.models.card import Policy
from pubdef_core.models.setup_check import uselessness, verify
from pubdef_core.provenance import digest
from pubdef_core.study.models import ModelSpec
from pubdef_core.study.requests import Cell, Escalation, Request
from workflow_scripts.assemble import assemble
from workflow_scripts.generate_attack import generate_attack


def make_store(
    results: Path, store: Path, request: Request, models: Sequence[Path], clean: ImageStore, scratch: Path
) -> None:
    """Unless it is there: a later model on the same images mostly leads to the same attacks."""
    made_of = request.settings(), [model_key(model) for model in models], clean.attributes["digest"]
    output, stamp = results / store, {"fingerprint": digest(*made_of)}

    def work(folder: Path) -> None:
        attack, count = f"{request.attack.name} from {request.source}", request.count(len(clean))
        print(f"Trying harder: {attack}, on {count:,} images", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=scratch) as ensemble:
            policy = Policy(rule="mean-logits") if len(models) > 1 else None
            assemble(Path(ensemble), models=models, policy=policy)
            generate_attack(folder, request=request, model=Path(ensemble), images=clean.path)

    with FileLock(scratch / "locks" / digest(str(output))[:24]):
        if os.environ.get("PUBDEF_REUSE") == "":  # The job was forced.
            artifacts.remove(output)
        elif not artifacts.is_whole(output, stamp["fingerprint"]):
            artifacts.adopt(output, stamp, (results / "..").glob(f"*/{glob.escape(str(store))}"))
        if not artifacts.is_whole(output, stamp["fingerprint"]):
            artifacts.complete_partial(output, stamp, work)
            artifacts.move(artifacts.partial_path(output), output)


ANSWERS = "answers"
"""Where a scoring job keeps a function's answers until it has them all."""
NARROWED = (
    "The model is scored on the data's classes alone ('narrow'). As deployed it may also answer with others, "
    "so its accuracy there can only be lower."
)


def _failed(cell: Cell) -> bool:
    return bool(cell.check and json.loads((cell.check / "accuracy.json").read_bytes()).get("failed"))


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
    escalation: Escalation | None = None,
    results: Path = Path(),
    kept: Path = Path(".pubdef/predictions"),
) -> None:
    clean, kept = ImageStore(images), results / kept
    target, count = Target(model, clean, seed, kept, folder / ANSWERS), min(len(clean), limit or len(clean))
    card, labels, cells = target.card, clean.labels[:count], [cell for cell in cells if not _failed(cell)]
    stores = [AttackStore(cell.store, clean) for cell in cells]
    for cell, store in zip(cells, stores, strict=True):
        cause = store.attributes.get("no_gradient")
        if cause and store.attributes["source_digest"] != card["digest"]:
            raise no_gradient_error(f"The source '{cell.source}'", cause)
    predicted = target.answers([None, *stores], count)
    warnings = [NARROWED] if card.get("blueprint", {}).get("narrow") else []
    if target.is_function:  # No check has seen it.
        if spec:
            verify(model, predicted[0][0], labels, clean.task, spec)
        warnings += filter(None, [uselessness(predicted[0][0], labels, clean.task.classes)])
    scored = [Scored(), *map(target.described, cells, stores, predicted[1:])]
    early = stopped(raced := [*map(Predictions, rungs)], scored)

    def attempt(cell: Cell, request: Request, models: list[Path]) -> np.ndarray:
        make_store(results, cell.store, request, models, clean, kept.parent)
        (rows,) = target.answers([store := AttackStore(results / cell.store, clean)], len(store))
        if len(store) == count:
            scored.append(target.described(cell, store, rows))
            predicted.append(rows)
        return target.correct(rows)

    whole = list(zip(scored, map(target.correct, predicted), strict=True))
    effort = Search(escalation, whole, raced, attempt).escalate() if escalation else []
    warnings += [found for one in target.scorers for found in one.warnings]
    attributes = {
        "model": model.as_posix(),
        "model_digest": card["digest"],
        "policy": card.get("policy"),
        "members": target.row_members,
        "against": card["provenance"].get("against", []),
        "seed": seed,
        "classes": clean.task.classes,
        "stopped": [entry.stored() for entry in early],
        "warnings": list(dict.fromkeys(warnings)),
    } | ({"effort": effort} if effort else {})
    write_predictions(
        folder,
        scored,
        predicted,
        list(map(target.correct, predicted)),
        labels,
        attributes,
        **clean.coordinates(count),
    )
    discard(folder / ANSWERS)
