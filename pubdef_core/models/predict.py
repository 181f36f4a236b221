"""Class predictions in float32, as a deployed model would make them."""

import zlib
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.devices import Batcher, exact_float32, seeded, to_float
from pubdef_core.errors import PubDefError
from pubdef_core.models.abstention import NEEDS_SCORES, answers_of
from pubdef_core.models.batches import ALONE
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.heads import by_fold
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.models.settings import Abstention
from pubdef_core.provenance import derive_seed

REPEATS = 5
"""Answers to one image that must agree for a model to count as deterministic."""
RANDOM = (
    "The model is random: it answers the same image differently from call to call. Its figures are those of "
    "one seeded draw. If that is not meant, look for dropout or noise that stays on in eval mode."
)


def _classes(logits: Tensor) -> Tensor:
    if logits.isnan().any():
        raise PubDefError(
            "The model gives NaN logits, so it cannot be scored. Check its weights and its 'std'.",
            keys=["std"],
        )
    return logits.argmax(-1).int()


class Predictor:
    """Predicts classes with a copy of a module that gives logits, probabilities, one of either, or labels.

    `example` holds an image or more on the device to use, and `usual` is a batch size at which the model is
    known to work.
    """

    def __init__(
        self,
        model: Callable[[Tensor], Any],
        example: Tensor,
        seed: int = 0,
        *,
        usual: int | None = None,
        abstention: Abstention | None = None,
    ) -> None:
        self.model = model
        self.example = example[:1]
        self.device = example.device
        self.seed = seed
        self.abstention = abstention
        self.members = [
            InferenceCopy(network, self.example, torch.float32, usual=usual, scores=True)
            for network in self._networks()
        ]

    def _networks(self) -> list[nn.Module]:
        if isinstance(self.model, Ensemble):
            return list(self.model.members)
        assert isinstance(self.model, nn.Module)
        return [self.model]

    def _answers(self, member: InferenceCopy, x: Tensor) -> Tensor:
        scores = member(x)
        classes = _classes(scores)
        if not self.abstention:
            return classes
        if self.abstention.below and any(way.answer == "labels" for way in member.conventions):
            raise PubDefError(NEEDS_SCORES, keys=["abstain_below", "abstain_answer"])
        return answers_of(scores, self.abstention, sigmoids=any(way.sigmoids for way in member.conventions))

    def _in_batches(self, batcher: Batcher, work: Callable[[Tensor], Any], images: np.ndarray) -> list[Any]:
        return batcher.map(lambda rows: work(to_float(images[rows], self.device)), len(images))

    def _rows(self, images: np.ndarray) -> np.ndarray:
        if not isinstance(self.model, Ensemble):
            (only,) = self.members
            answers = self._in_batches(only.batcher, partial(self._answers, only), images)
            return torch.cat(answers)[None].cpu().numpy()
        each = [torch.cat(self._in_batches(member.batcher, member, images)) for member in self.members]
        logits = torch.stack(each)
        return _classes(torch.cat([logits, self.model.combine(logits)[None]])).cpu().numpy()

    def _answer_to_example(self) -> np.ndarray:
        return torch.cat([member(self.example)[0] for member in self.members]).cpu().numpy()

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Predict (row, image) classes for images in 0..255. An ensemble's row follows its members' rows."""
        # A random model's draws follow from the images, and so not from the order in which they are scored.
        seed = derive_seed(self.seed, zlib.crc32(np.ascontiguousarray(images[:8]).data))
        with seeded(seed, self.device), exact_float32():
            return self._rows(images)

    @cached_property
    @torch.no_grad()
    def is_random(self) -> bool:
        """Whether the model gives other answers when it is asked about the example a few times."""
        with seeded(0, self.device):
            first, *others = (self._answer_to_example() for _ in range(REPEATS))
        return not all(
            first.shape == other.shape and np.allclose(first, other, 1e-4, 1e-4, equal_nan=True)
            for other in others
        )

    @cached_property
    def is_alone(self) -> bool:
        """Whether it gets one image at a time, because its answers depend on the rest of the batch."""
        return any(convention.alone for member in self.members for convention in member.conventions)

    @property
    def warnings(self) -> list[str]:
        found = {RANDOM: self.is_random, ALONE: self.is_alone}
        return [warning for warning, holds in found.items() if holds]

    def held_out(self, images: np.ndarray) -> np.ndarray:
        """Predict each image's class. A model that has a head for each fold uses one that never saw it."""
        classes = np.empty(len(images), np.int32)
        for rows in by_fold(self.members, images):
            classes[rows] = self(images[rows])[-1]
        return classes

    def first(self, store: ImageStore | AttackStore, limit: int) -> np.ndarray:
        """The classes of the first `limit` images."""
        predicted: list[np.ndarray] = []
        for block in store.blocks:
            left = limit - sum(map(len, predicted))
            if left > 0:
                predicted.append(self.held_out(store.read(block)[:left]))
        return np.concatenate(predicted)

    def accuracy(self, store: ImageStore | AttackStore, limit: int) -> float:
        """The accuracy in percent on the first `limit` images."""
        return float(100 * np.mean(self.first(store, limit) == store.labels[:limit]))


def example_from(store: ImageStore, device: torch.device, count: int = 1) -> Tensor:
    """The first images of a store at the task's size, to trace and check a model on."""
    _, height, width = store.task.shape
    return to_float(store.read(0)[:count, :, :height, :width].copy(), device)
