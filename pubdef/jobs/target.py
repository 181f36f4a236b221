"""A saved model's answers on stores of images. No prediction is made twice."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pubdef.inputs.models.card import member_folders, read_card
from pubdef.inputs.models.deployed import abstention_of, load_deployed
from pubdef.inputs.models.folder import load_target, may_answer_outside
from pubdef.inputs.models.function_predictor import predictor_of
from pubdef.jobs.asking import ask_cells
from pubdef.jobs.cache import PredictionCache, model_key
from pubdef.study.requests import Cell
from pubdef_core.data.chunks import Chunked
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.devices import job_device
from pubdef_core.evaluation.predictions import Scored, Threat, chance_of_correct
from pubdef_core.models.classifier import ModelConfig
from pubdef_core.models.ensemble import noisy_weights
from pubdef_core.models.predict import Predictor, example_from
from pubdef_core.models.settings import Policy
from pubdef_core.progress import track
from pubdef_core.provenance import derive_seed, digest

CELLS_AT_ONCE = 32
"""Cells that share one reading of the clean images. Their predictions are kept as soon as they are done."""
NOISE_DRAWS = 10


@dataclass(frozen=True)
class Scorer:
    """A saved model, under one draw of weight noise if it has any."""

    folder: Path
    noise: float = 0.0
    draw: int = 0
    abstains: bool = False
    """Whether it follows its own rule for refusing, as a member of a pool does not."""
    warnings: list[str] = field(default_factory=list, compare=False)
    """What scoring it has shown."""

    def key(self, seed: int) -> str:
        noise = [self.noise, self.draw, seed] if self.noise else []
        outputs = ["all outputs"] if may_answer_outside(self.folder) else []
        refusals = ["refusals"] if self.abstains else []
        return digest(*model_key(self.folder), *noise, *outputs, *refusals)

    def predictor(self, clean: ImageStore, seed: int) -> Predictor:
        model, rule = load_deployed(self.folder) if self.abstains else (load_target(self.folder), None)
        if self.noise:
            generator = torch.Generator().manual_seed(derive_seed(self.key(seed)))
            model.load_state_dict(noisy_weights(model, self.noise, generator), strict=False)
        predictor = predictor_of(model, example_from(clean, job_device()), seed, abstention=rule)
        self.warnings.extend(predictor.warnings)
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
        decoding = [disk.submit(read, *unit) for unit in units[:1]]
        for position, (block, number) in enumerate(track(units, f"scoring {scorer.folder}")):
            images = decoding.pop().result()
            decoding += [disk.submit(read, *unit) for unit in units[position + 1 : position + 2]]
            parts[number].append(predictor()(images))
            if block == blocks[-1]:
                found[number] = rows = np.concatenate(parts.pop(number), 1)
                if not predictor().is_random:  # Another seed must not find these.
                    store_cache.put(keys[number], rows)
    return [rows for rows in found if rows is not None]


def _column(store: AttackStore, count: int, name: str) -> np.ndarray | None:
    return Chunked(store.path, name).read_all()[0, :count] if (store.path / name).exists() else None


class Target:
    """A saved model of any kind, as it answers. `row_members` gives the member behind each row."""

    def __init__(self, model: Path, clean: ImageStore, seed: int, kept: Path, asked: Path) -> None:
        self.clean, self.seed, self.kept, self.asked = clean, seed, kept, asked
        self.card, self.members = read_card(model), member_folders(model)
        self.policy = policy = Policy(**self.card["policy"]) if "policy" in self.card else None
        self.is_function = self.card.get("blueprint", {}).get("hub") == "predict"
        self.abstention = abstention_of(model)
        self.scorers = [Scorer(model, abstains=bool(self.abstention))]
        self.row_members = [*range(len(self.members)), -1] if policy else [0]
        if policy and policy.rule not in ("mean", "mean-logits"):
            wanted = max(NOISE_DRAWS, policy.draw or 0) if policy.weight_noise else 1
            draws = range(-(-wanted // len(self.members)))
            self.scorers = [Scorer(m, policy.weight_noise, draw) for m in self.members for draw in draws]
            self.row_members = [number for number in range(len(self.members)) for _ in draws]
        self.identities = [read_card(member)["identities"] for member in self.members]

    def answers(self, stores: Sequence[AttackStore | None], count: int) -> list[np.ndarray]:
        """(row, sample) classes for each store. None stands for the clean images."""
        if self.is_function:
            config, opened = (
                ModelConfig(**self.card["blueprint"]),
                [self.clean if store is None else store for store in stores],
            )
            return ask_cells(config, self.clean, opened, count, self.seed, self.asked)
        each = [predict_cells(one, self.clean, stores, count, self.seed, self.kept) for one in self.scorers]
        if self.abstention:  # It shows each of its other outputs, and here they are all one.
            return [rows.clip(max=len(self.clean.task.classes)) for rows in each[0]]
        if self.row_members[-1] < 0 or not self.policy:
            return each[0]
        return [np.stack([rows[-1] for rows in cell]) for cell in zip(*each, strict=True)]

    def correct(self, rows: np.ndarray) -> np.ndarray:
        labels = self.clean.labels[: rows.shape[1]]
        if self.row_members[-1] < 0 or not self.policy:
            return np.asarray(rows[-1] == labels)
        return chance_of_correct(rows, labels, self.policy, len(self.members), self.seed)

    def counted(self, predicted: Sequence[np.ndarray]) -> list[np.ndarray]:
        """What each cell's figure averages. The clean images come first.

        A refusal under attack does no harm, but only an image that is answered rightly when clean earns
        anything by it. So refusing never gives more than the clean accuracy.
        """
        right = list(map(self.correct, predicted))
        if not self.abstention:
            return right
        return [right[0] & (own | (rows[-1] < 0)) for own, rows in zip(right, predicted, strict=True)]

    def described(self, cell: Cell, store: AttackStore, rows: np.ndarray) -> Scored:
        count, answers = rows.shape[1], rows[-1:] if self.row_members[-1] < 0 else rows
        column, labels = partial(_column, store, count), self.clean.labels[:count]
        return describe(cell, store.attributes, column, self.identities, answers, labels)


def _threat(cell: Cell, held: set[str], own: set[str]) -> Threat:
    """The weights decide, not the names: a target that is also a source is under white-box attack.

    Weights that are published are no secret, though.
    """
    if cell.published:
        held = set()
    if held >= own:
        return "white-box"
    if held & own or not cell.public:
        return "leaked"
    return "twin" if cell.twin else "transfer" if cell.bounded else "unbounded"


def describe(
    cell: Cell,
    store: Mapping[str, Any],
    column: Callable[[str], np.ndarray | None],
    members: Sequence[Sequence[str]],
    predicted: np.ndarray,
    labels: np.ndarray,
) -> Scored:
    """`store` is a store's attributes and `column` reads its arrays. `members` are the model's identities."""

    def percent(name: str, equal_to: Any = 1) -> float | None:
        return None if (values := column(name)) is None else float(100 * np.mean(values == equal_to))

    held, lengths = set(store["source_identities"]), column("l2")
    found = {"source_accuracy": percent("source_predicted", labels), "clipped": percent("clipped")}
    if "beyond_budget" in store:
        cell = cell.model_copy(update={"bounded": not store["beyond_budget"]})
        found = {"clipped": 100 * store["beyond_budget"] / len(labels), "distance": store["largest_distance"]}
    if (passes := column("passes")) is not None:
        forward, backward = passes.mean(0, np.float64).round(3).tolist()
        found |= {"forward_passes": forward, "backward_passes": backward}
    return Scored(
        **cell.model_dump(include={"source", "attack", "group", "in_paper", "attacks_source", "passes"})
        | found,
        store=cell.store.as_posix(),
        threat=_threat(cell, held, {identity for member in members for identity in member}),
        stuck=percent("stuck") or 0.0,
        differentiable=not store.get("no_gradient"),
        distortion=0.0 if lengths is None else float(lengths.mean()),
        leaked=[number for number, member in enumerate(members) if held & set(member)],
        target_hit=percent("target", predicted),
    )
