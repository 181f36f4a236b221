"""Scores a saved model on stores of images. No prediction is made twice."""

import math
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
"""So many cells share one pass over the clean images. Their predictions are cached when the pass ends."""
NOISE_DRAWS = 10
WHOLE_ENSEMBLE = -1
"""In `Target.row_members`: the row that holds the members' joint answer."""


@dataclass(frozen=True)
class Scorer:
    """A saved model, under one draw of weight noise if it has any."""

    folder: Path
    noise: float = 0.0
    draw: int = 0
    abstains: bool = False
    """Whether it follows its own rule for refusing, as a member of a pool does not."""
    warnings: list[str] = field(default_factory=list, compare=False)
    """The warnings that running it has raised."""

    def key(self, seed: int) -> str:
        """A hash of everything that its answers depend on."""
        parts: list[object] = [*model_key(self.folder)]
        if self.noise:
            parts += [self.noise, self.draw, seed]
        if may_answer_outside(self.folder):
            parts.append("all outputs")
        if self.abstains:
            parts.append("refusals")
        return digest(*parts)

    def predictor(self, clean: ImageStore, seed: int) -> Predictor:
        if self.abstains:
            model, rule = load_deployed(self.folder)
        else:
            model = load_target(self.folder)
            rule = None
        if self.noise:
            generator = torch.Generator().manual_seed(derive_seed(self.key(seed)))
            model.load_state_dict(noisy_weights(model, self.noise, generator), strict=False)
        predictor = predictor_of(model, example_from(clean, job_device()), seed, abstention=rule)
        self.warnings.extend(predictor.warnings)
        return predictor


def _or_clean(stores: Sequence[AttackStore | None], clean: ImageStore) -> list[AttackStore | ImageStore]:
    return [clean if store is None else store for store in stores]


def predict_cells(
    scorer: Scorer,
    clean: ImageStore,
    stores: Sequence[AttackStore | None],
    count: int,
    seed: int,
    kept: Path,
) -> list[np.ndarray]:
    """The (row, sample) classes on the first `count` images of each store, cached in `kept`.

    A store of None stands for the clean images.
    """
    store_cache = PredictionCache(kept / scorer.key(seed)[:32])
    keys = [digest(store.attributes["digest"], count) for store in _or_clean(stores, clean)]
    found = [store_cache.get(key) for key in keys]
    missing = [number for number, rows in enumerate(found) if rows is None]
    predictor = cache(lambda: scorer.predictor(clean, seed))
    blocks = range(math.ceil(count / clean.block_size))
    latest: dict[int, np.ndarray] = {}

    def read(block: int, number: int) -> np.ndarray:
        if block not in latest:
            latest.clear()
            latest[block] = clean.read(block)
        store = stores[number]
        images = latest[block]
        if store is not None:
            images = store.read(block, 0, images)
        return images[: count - block * clean.block_size]

    groups = [missing[start : start + CELLS_AT_ONCE] for start in range(0, len(missing), CELLS_AT_ONCE)]
    units = [unit for group in groups for unit in product(blocks, group)]
    parts: dict[int, list[np.ndarray]] = {number: [] for number in missing}
    with ThreadPoolExecutor(1) as disk:
        # The next images are read while the model runs on these.
        reads = (disk.submit(read, *unit) for unit in units)
        upcoming = next(reads, None)
        for block, number in track(units, f"scoring {scorer.folder}"):
            assert upcoming is not None
            images = upcoming.result()
            upcoming = next(reads, None)
            parts[number].append(predictor()(images))
            if block == blocks[-1]:
                rows = np.concatenate(parts.pop(number), 1)
                found[number] = rows
                if not predictor().is_random:  # Another seed must not find these.
                    store_cache.put(keys[number], rows)
    return [rows for rows in found if rows is not None]


def _column(store: AttackStore, count: int, name: str) -> np.ndarray | None:
    """One of the store's arrays, for the first copy of the first `count` images. None if it has none."""
    if not (store.path / name).exists():
        return None
    return Chunked(store.path, name).read_all()[0, :count]


def _draws_of_each(policy: Policy, members: int) -> int:
    """How many draws of weight noise each member is scored under."""
    if not policy.weight_noise:
        return 1
    return math.ceil(max(NOISE_DRAWS, policy.draw or 0) / members)


class Target:
    """A saved model of any kind, ready to be scored.

    Its answers have one row for each member, or for each draw of a member's noise. `row_members` says which.
    """

    def __init__(self, model: Path, clean: ImageStore, seed: int, kept: Path, asked: Path) -> None:
        self.clean = clean
        self.seed = seed
        self.kept = kept
        self.asked = asked
        self.card = read_card(model)
        self.members = member_folders(model)
        self.identities = [read_card(member)["identities"] for member in self.members]
        self.is_function = self.card.get("blueprint", {}).get("hub") == "predict"
        self.abstention = abstention_of(model)
        self.policy: Policy | None = None
        if "policy" in self.card:
            self.policy = Policy(**self.card["policy"])

        self.scorers = [Scorer(model, abstains=bool(self.abstention))]
        if not self.policy:
            self.row_members = [0]
        elif self.policy.rule in ("mean", "mean-logits"):
            self.row_members = [*range(len(self.members)), WHOLE_ENSEMBLE]
        else:
            draws = range(_draws_of_each(self.policy, len(self.members)))
            noise = self.policy.weight_noise
            self.scorers = [Scorer(member, noise, draw) for member in self.members for draw in draws]
            self.row_members = [number for number in range(len(self.members)) for _ in draws]

    @property
    def _has_joint_row(self) -> bool:
        return self.row_members[-1] == WHOLE_ENSEMBLE

    def answers(self, stores: Sequence[AttackStore | None], count: int) -> list[np.ndarray]:
        """(row, sample) classes for each store. None stands for the clean images."""
        if self.is_function:
            config = ModelConfig(**self.card["blueprint"])
            return ask_cells(config, self.clean, _or_clean(stores, self.clean), count, self.seed, self.asked)
        each = [predict_cells(one, self.clean, stores, count, self.seed, self.kept) for one in self.scorers]
        if self.abstention:  # It gives each class that the data lacks, and all of those get one index.
            return [rows.clip(max=len(self.clean.task.classes)) for rows in each[0]]
        if self._has_joint_row or not self.policy:
            return each[0]
        return [np.stack([rows[-1] for rows in cell]) for cell in zip(*each, strict=True)]

    def correct(self, rows: np.ndarray) -> np.ndarray:
        """For each image, whether the model is right, or the chance of that if the model is random."""
        labels = self.clean.labels[: rows.shape[1]]
        if self._has_joint_row or not self.policy:
            return np.asarray(rows[-1] == labels)
        return chance_of_correct(rows, labels, self.policy, len(self.members), self.seed)

    def counted(self, predicted: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each cell, the score of each image. The clean images come first, in `predicted` too.

        A refusal under attack counts as safe only if the model gets the clean image right. So refusing
        never gives more than the clean accuracy.
        """
        right = list(map(self.correct, predicted))
        if not self.abstention:
            return right
        return [right[0] & (own | (rows[-1] < 0)) for own, rows in zip(right, predicted, strict=True)]

    def described(self, cell: Cell, store: AttackStore, rows: np.ndarray) -> Scored:
        """The facts about a cell, given the model's answers on its store."""
        count = rows.shape[1]
        if self._has_joint_row:
            rows = rows[-1:]
        column = partial(_column, store, count)
        return describe(cell, store.attributes, column, self.identities, rows, self.clean.labels[:count])


def _threat(cell: Cell, held: set[str], own: set[str]) -> Threat:
    """The cell's threat model, from the weights that the attacker `held` and the target's `own`.

    Names do not matter: a target that is also a source is under white-box attack, unless those weights are
    published.
    """
    if cell.published:
        held = set()
    if held >= own:
        return "white-box"
    if held & own or not cell.public:
        return "leaked"
    if cell.twin:
        return "twin"
    if cell.bounded:
        return "transfer"
    return "unbounded"


def describe(
    cell: Cell,
    store: Mapping[str, Any],
    column: Callable[[str], np.ndarray | None],
    members: Sequence[Sequence[str]],
    predicted: np.ndarray,
    labels: np.ndarray,
) -> Scored:
    """Gather the facts about a scored cell.

    `store` is a store's attributes, and `column` reads its arrays. `members` are the model's identities.
    """

    def percent(name: str, equal_to: Any = 1) -> float | None:
        values = column(name)
        if values is None:
            return None
        return float(100 * np.mean(values == equal_to))

    held = set(store["source_identities"])
    lengths = column("l2")
    found = {"source_accuracy": percent("source_predicted", labels), "clipped": percent("clipped")}
    if "beyond_budget" in store:
        cell = cell.model_copy(update={"bounded": not store["beyond_budget"]})
        found = {"clipped": 100 * store["beyond_budget"] / len(labels), "distance": store["largest_distance"]}
    passes = column("passes")
    if passes is not None:
        forward, backward = passes.mean(0, np.float64).round(3).tolist()
        found |= {"forward_passes": forward, "backward_passes": backward}
    planned = cell.model_dump(include={"source", "attack", "group", "in_paper", "attacks_source", "passes"})
    return Scored(
        **planned,
        **found,
        store=cell.store.as_posix(),
        threat=_threat(cell, held, {identity for member in members for identity in member}),
        stuck=percent("stuck") or 0.0,
        differentiable=not store.get("no_gradient"),
        distortion=0.0 if lengths is None else float(lengths.mean()),
        leaked=[number for number, member in enumerate(members) if held & set(member)],
        target_hit=percent("target", predicted),
    )
