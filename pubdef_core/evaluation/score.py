"""The job that scores one model on many cells, and reuses every prediction made before."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

from pubdef_core.attacks.surrogate import no_gradient_error
from pubdef_core.data.chunks import Chunked
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.devices import job_device
from pubdef_core.evaluation.asking import ask_cells, discard
from pubdef_core.evaluation.cache import PredictionCache, model_key
from pubdef_core.evaluation.describe import describe
from pubdef_core.evaluation.expectation import chance_of_correct
from pubdef_core.evaluation.predictions import Predictions, Scored, write_predictions
from pubdef_core.evaluation.race import stopped
from pubdef_core.models.card import Policy, member_folders, read_card
from pubdef_core.models.classifier import Blueprint
from pubdef_core.models.committee import noisy_weights
from pubdef_core.models.folder import load_target, may_answer_outside
from pubdef_core.models.predict import RANDOM, Predictor, example_from
from pubdef_core.models.suspicions import other_order, uselessness
from pubdef_core.progress import track
from pubdef_core.provenance import derive_seed, digest
from pubdef_core.study.requests import Cell

CELLS_AT_ONCE = 32
"""Cells that share one reading of the clean images. Their predictions are kept as soon as they are done."""
NOISE_DRAWS = 10
ANSWERS = "answers"
"""Where a scoring job keeps a function's answers until it has them all."""
NARROWED = (
    "The model is scored on the data's classes alone ('narrow'). As deployed it may also answer with others, "
    "so its accuracy there can only be lower."
)


@dataclass(frozen=True)
class Scorer:
    """A saved model, under one draw of weight noise if it has any."""

    folder: Path
    noise: float = 0.0
    draw: int = 0
    warnings: list[str] = field(default_factory=list, compare=False)
    """What scoring it has shown."""

    def key(self, seed: int) -> str:
        noise = [self.noise, self.draw, seed] if self.noise else []
        return digest(*model_key(self.folder), *noise, *["all outputs"] * may_answer_outside(self.folder))

    def predictor(self, clean: ImageStore, seed: int) -> Predictor:
        model = load_target(self.folder)
        if self.noise:
            generator = torch.Generator().manual_seed(derive_seed(self.key(seed)))
            model.load_state_dict(noisy_weights(model, self.noise, generator), strict=False)
        predictor = Predictor(model, example_from(clean, job_device()), seed)
        self.warnings.extend([RANDOM] * predictor.is_random)
        return predictor


def predict_cells(
    scorer: Scorer,
    clean: ImageStore,
    stores: Sequence[AttackStore | None],
    count: int,
    seed: int,
    kept: Path,
) -> list[np.ndarray]:
    """(row, sample) classes on the first `count` images of each store. None stands for the clean images."""
    store_cache = PredictionCache(kept / scorer.key(seed)[:32])
    keys = [digest((clean if store is None else store).attributes["digest"], count) for store in stores]
    found = [store_cache.get(key) for key in keys]
    missing = [number for number, rows in enumerate(found) if rows is None]
    predictor = cache(lambda: scorer.predictor(clean, seed))
    blocks = range(-(-count // clean.block_size))
    latest: dict[int, np.ndarray] = {}

    def read(block: int, number: int) -> np.ndarray:
        if block not in latest:
            latest.clear()
            latest[block] = clean.read(block)
        store = stores[number]
        images = latest[block] if store is None else store.read(block, 0, latest[block])
        return images[: count - block * clean.block_size]

    groups = [missing[start : start + CELLS_AT_ONCE] for start in range(0, len(missing), CELLS_AT_ONCE)]
    units = [unit for group in groups for unit in product(blocks, group)]
    parts: dict[int, list[np.ndarray]] = {number: [] for number in missing}
    with ThreadPoolExecutor(1) as disk:
        reading = [disk.submit(read, *unit) for unit in units[:1]]
        for position, (block, number) in enumerate(track(units, f"scoring {scorer.folder}")):
            images = reading.pop().result()
            reading += [disk.submit(read, *unit) for unit in units[position + 1 : position + 2]]
            parts[number].append(predictor()(images))
            if block == blocks[-1]:
                found[number] = rows = np.concatenate(parts.pop(number), 1)
                if not predictor().is_random:  # Another seed must not find these.
                    store_cache.put(keys[number], rows)
    return [rows for rows in found if rows is not None]


def _column(store: AttackStore, count: int, name: str) -> np.ndarray | None:
    return Chunked(store.path, name).read_all()[0, :count] if (store.path / name).exists() else None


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
    heats: Sequence[Path] = (),
    kept: Path = Path(".pubdef/predictions"),
) -> None:
    clean, card, members = ImageStore(images), read_card(model), member_folders(model)
    count, cells = min(len(clean), limit or len(clean)), [cell for cell in cells if not _failed(cell)]
    labels, stores = clean.labels[:count], [AttackStore(cell.store, clean) for cell in cells]
    policy = Policy(**card["policy"]) if "policy" in card else None
    for cell, store in zip(cells, stores, strict=True):
        cause = store.attributes.get("no_gradient")
        if cause and store.attributes["source_digest"] != card["digest"]:
            raise no_gradient_error(f"The source '{cell.source}'", cause)
    blueprint, scorers = card.get("blueprint", {}), [Scorer(model)]
    warnings = [NARROWED] * bool(blueprint.get("narrow"))
    if blueprint.get("hub") == "predict":
        predicted = ask_cells(Blueprint(**blueprint), clean, [clean, *stores], count, seed, folder / ANSWERS)
        voices, correct = [0], [rows[-1] == labels for rows in predicted]
        # No check has seen it.
        doubts = (doubt(predicted[0][0], labels, clean.task.classes) for doubt in (other_order, uselessness))
        warnings += filter(None, doubts)
    elif policy is None or policy.rule in ("mean", "mean-logits"):
        predicted = predict_cells(scorers[0], clean, [None, *stores], count, seed, kept)
        voices = [*range(len(members)), -1] if policy else [0]
        correct = [rows[-1] == labels for rows in predicted]
    else:
        wanted = max(NOISE_DRAWS, policy.draw or 0) if policy.weight_noise else 1
        draws = range(-(-wanted // len(members)))
        scorers = [Scorer(member, policy.weight_noise, draw) for member in members for draw in draws]
        each = [predict_cells(scorer, clean, [None, *stores], count, seed, kept) for scorer in scorers]
        predicted = [np.stack([rows[-1] for rows in cell]) for cell in zip(*each, strict=True)]
        voices = [number for number in range(len(members)) for _ in draws]
        correct = [chance_of_correct(rows, labels, policy, len(members), seed) for rows in predicted]

    identities = [read_card(member)["identities"] for member in members]
    scored = [Scored()]
    for cell, store, rows in zip(cells, stores, predicted[1:], strict=True):
        answers = rows[-1:] if voices[-1] < 0 else rows
        scored.append(
            describe(cell, store.attributes, partial(_column, store, count), identities, answers, labels)
        )
    attributes = {
        "model": model.as_posix(),
        "model_digest": card["digest"],
        "policy": card.get("policy"),
        "members": voices,
        "against": card["provenance"].get("against", []),
        "seed": seed,
        "classes": clean.task.classes,
        "stopped": stopped([*map(Predictions, heats)], scored),
        "warnings": list(dict.fromkeys([*warnings, *(found for one in scorers for found in one.warnings)])),
    }
    write_predictions(folder, scored, predicted, correct, labels, attributes)
    discard(folder / ANSWERS)
