"""Runs one query attack on one defense, a block of images at a time."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pubdef.inputs.models.folder import load_target
from pubdef.inputs.models.function_predictor import predictor_of
from pubdef.report.queries import RECORD, block_file
from pubdef_core.attacks.queries import Oracle, geoda, hop_skip_jump, square
from pubdef_core.attacks.queries.oracle import Model
from pubdef_core.data.stores import ImageStore
from pubdef_core.devices import Batcher, exact_float32, job_device, to_float
from pubdef_core.files import replacing, write_json
from pubdef_core.models.classifier import Classifier
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.predict import example_from
from pubdef_core.progress import track
from pubdef_core.provenance import derive_seed
from pubdef_core.threats import grey_levels

HARD_LABEL = {"hop-skip-jump": hop_skip_jump, "geoda": geoda}
FRESH_ANSWERS = 10
"""Answers that an image's score averages, where noise or the model makes them vary."""


def _as_deployed(model: Classifier, example: Tensor) -> tuple[Model, bool]:
    """Return the function that answers a query, and whether the model itself is random."""
    if isinstance(model, Ensemble) and model.policy.is_random:
        model.to(example.device)
        batcher = Batcher(1024)
        return lambda x: torch.cat(batcher.map(lambda rows: model(x[rows]), len(x))), True
    predictor = predictor_of(model, example)

    def answer(x: Tensor) -> Tensor:
        logits = torch.stack([member.logits(x) for member in predictor.members])
        if isinstance(model, Ensemble):
            return model.combine(logits)
        return logits[0]

    return answer, False


def attack_block(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    method: str,
    budget: int,
    noise: float,
    epsilon: float,
    seed: int,
    is_random: bool = False,
) -> dict[str, np.ndarray]:
    """Attack a block of images, and return its columns of results.

    An attack stops at one wrong answer, which may be luck. So fresh answers score the images that it returns.
    """
    radius = grey_levels(epsilon) / 255
    answers = 1
    if noise or is_random:
        answers = FRESH_ANSWERS
    judge = Oracle(model, x, budget=2 * answers, noise=noise, seed=derive_seed(seed, "judge"))
    rows = torch.arange(len(x), device=x.device)

    def chance_of_correct(images: Tensor) -> Tensor:
        return torch.stack([judge.decisions(images, rows) == y for _ in range(answers)]).float().mean(0)

    if method == "square":
        result = square(model, x, y, epsilon=radius, queries=budget, noise=noise, seed=seed)
    else:
        result = HARD_LABEL[method](model, x, y, queries=budget, noise=noise, seed=seed)
    clean = chance_of_correct(x)
    correct = chance_of_correct(result.images)
    columns = {"clean": clean, "correct": correct, "queries": result.queries}
    if result.distance is not None:  # A point beyond epsilon gives a distance, and costs no accuracy.
        columns["distance"] = result.distance
        columns["correct"] = torch.where(result.distance <= radius, correct, clean)
    return {name: column.cpu().numpy() for name, column in columns.items()}


def query(
    folder: Path,
    *,
    defense: str,
    model: Path,
    images: Path,
    method: str,
    budget: int,
    noise: float,
    epsilon: float,
    limit: int,
    seed: int,
) -> None:
    """Attack the first `limit` test images, apart from the blocks that `folder` already holds."""
    clean = ImageStore(images)
    device = job_device()
    classifier = load_target(model)
    answer, is_random = _as_deployed(classifier, example_from(clean, device))
    count = min(len(clean), limit)
    blocks = range(math.ceil(count / clean.block_size))
    missing = [block for block in blocks if not block_file(folder, block).exists()]
    for block in track(missing, f"{method} on {defense}"):
        x = to_float(clean.read(block)[: count - block * clean.block_size], device)
        y = torch.from_numpy(clean.labels[clean.rows(block)][: len(x)]).to(device)
        block_seed = derive_seed(seed, "query", defense, method, budget, block)
        if isinstance(classifier, Ensemble):
            classifier.seed(derive_seed(block_seed, "members"))
        with exact_float32():
            columns = attack_block(
                answer,
                x,
                y,
                method=method,
                budget=budget,
                noise=noise,
                epsilon=epsilon,
                seed=block_seed,
                is_random=is_random,
            )
        with replacing(block_file(folder, block)) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **columns)
    record = {"defense": defense, "method": method, "budget": budget, "noise": noise, "blocks": len(blocks)}
    write_json(folder / RECORD, record)
