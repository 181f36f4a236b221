"""Carries out a plan in the caller's process, with no file. It knows what an audit on test images needs."""

import copy
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core.attacks.attacker import Attacker, Columns
from pubdef_core.attacks.fast_copies import PROBE_IMAGES
from pubdef_core.attacks.surrogate import no_gradient_error
from pubdef_core.auditing.backbones import load_backbone, say
from pubdef_core.data.layout import block_size
from pubdef_core.data.tensors import to_float
from pubdef_core.evaluation import race
from pubdef_core.evaluation.describe import describe
from pubdef_core.evaluation.predictions import Predictions, Scored
from pubdef_core.models.classifier import Single
from pubdef_core.models.committee import Committee
from pubdef_core.models.fit_head import fitted
from pubdef_core.models.folder import weights_identity
from pubdef_core.models.predict import RANDOM, Predictor
from pubdef_core.models.suspicions import uselessness
from pubdef_core.plan.definitions import Assembly, Download, Fitting
from pubdef_core.plan.plan import Plan
from pubdef_core.plan.race import narrowed
from pubdef_core.plan.results import results
from pubdef_core.report.results import Results
from pubdef_core.study.data import Task


class InMemory:
    """`given` are the caller's models, by their paths in the plan. `images` are uint8."""

    def __init__(
        self,
        plan: Plan,
        task: Task,
        given: Mapping[Path, Callable[[Tensor], Any]],
        images: np.ndarray,
        labels: np.ndarray,
        device: torch.device,
    ) -> None:
        self.plan, self.task, self.given, self.device = plan, task, given, device
        self.splits = {Path("data/test.zarr"): (images, labels)}
        self.model, self.predictor = cache(self._model), cache(self._predictor)

    def _blocks(self, images: Path) -> list[tuple[np.ndarray, np.ndarray]]:
        (pixels, labels), size = self.splits[images], block_size(self.task.shape)
        return [(pixels[at : at + size], labels[at : at + size]) for at in range(0, len(labels), size)]

    def _model(self, path: Path) -> Any:
        if path in self.given:
            return self.given[path]
        entry = self.plan.models[path]
        if isinstance(entry, Download):
            return load_backbone(entry.spec, self.task)
        if isinstance(entry, Fitting):
            say(f"Fitting a head for {path.name}.")
            backbone: Single = copy.deepcopy(self.model(entry.backbone))
            blocks, labels = (
                (pixels for pixels, _ in self._blocks(entry.images)),
                self.splits[entry.images][1],
            )
            return fitted(backbone, blocks, labels, self.device, folds=entry.folds)
        assert isinstance(entry, Assembly) and entry.policy
        return Committee([self.model(member) for member in entry.models], entry.policy)

    def _identities(self, path: Path) -> list[str]:
        model = self.model(path)
        parts = model.members if isinstance(model, Committee) else [model]
        has_weights = (isinstance(m, nn.Module) and any(p.ndim > 1 for p in m.parameters()) for m in parts)
        return [weights_identity(m) if has else str(id(m)) for m, has in zip(parts, has_weights, strict=True)]

    def _first(self, images: Path, count: int = 1) -> Tensor:
        return to_float(self.splits[images][0][:count], self.device)

    def _predictor(self, path: Path) -> Predictor:
        return Predictor(self.model(path), self._first(Path("data/test.zarr")), self.plan.study.seed)

    def _attack(self, path: Path) -> Columns:
        store = self.plan.stores[path]
        count = len(self.splits[store.images][1])
        say(f"{store.request.attack.name} from {store.request.source}, on {count} images")
        probe = self._first(store.images, PROBE_IMAGES)
        attacker = Attacker(self.model(store.model), probe, store.request, white_box=store.white_box)
        if attacker.source.no_gradient and not store.white_box:
            raise no_gradient_error(f"The source '{store.request.source}'", attacker.source.no_gradient)
        made = [attacker.attack(*block, number) for number, block in enumerate(self._blocks(store.images))]
        return {name: np.concatenate([columns[name] for columns in made]) for name in made[0]}

    def _score(self, path: Path, kept: Mapping[Path, list[race.Key]], done: dict[Path, Predictions]) -> None:
        scoring = self.plan.scorings[path]
        scoring = narrowed(scoring, kept[scoring.shortlist]) if scoring.shortlist else scoring
        (images, labels), predictor = self.splits[scoring.images], self.predictor(scoring.model)
        cells, answers, own = [Scored()], [predictor(images)[-1]], [self._identities(scoring.model)]
        for cell in scoring.cells:
            columns = self._attack(cell.store)
            answers.append(predictor(images + columns["delta"].astype(np.uint8))[-1])
            held = {"source_identities": self._identities(self.plan.stores[cell.store].model)}
            cells.append(describe(cell, held, columns.get, own, answers[-1], labels))
        doubt = uselessness(answers[0].clip(max=len(self.task.classes)), labels, self.task.classes)
        done[path] = Predictions.in_memory(
            cells,
            np.stack(answers) == labels,
            labels,
            classes=self.task.classes,
            stopped=race.stopped([done[heat] for heat in scoring.heats], cells),
            warnings=[*[RANDOM] * predictor.is_random, *filter(None, [doubt])],
        )

    def _check(self, model: Path) -> dict[str, Any]:
        images, labels = self.splits[Path("data/test.zarr")]
        return {"accuracy": 100 * float(np.mean(self._predictor(model).held_out(images) == labels))}

    def run(self) -> Results:
        planned, (images, labels) = results(self.plan), self.splits[Path("data/test.zarr")]
        kept: dict[Path, list[race.Key]] = {}
        done: dict[Path, Predictions] = {}
        for path, (heat, targets) in planned.shortlists.items():
            rows = race.heat_rows(labels, heat)
            self.splits[self.plan.images(path.name)] = images[rows], labels[rows]
            for heats in targets:
                self._score(heats[-1], kept, done)
            kept[path] = race.survivors([[done[scores] for scores in heats] for heats in targets], heat.kept)
        for path in planned.predictions.values():
            self._score(path, kept, done)
        sources = [check.relative_to("checks") for check in planned.checks if check.parent.name == "models"]
        scores = {name: done[path] for name, path in planned.predictions.items()}
        return Results(planned.facts, scores, {source.as_posix(): self._check(source) for source in sources})
