"""Class predictions in float32, as a deployed model would make them."""

import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.devices import Batcher, exact_float32, seeded, to_float
from pubdef_core.errors import PubDefError
from pubdef_core.models.abstention import NEEDS_SCORES, answers_of
from pubdef_core.models.batches import ALONE, depends_on_batch
from pubdef_core.models.convention import LABEL_PROBES
from pubdef_core.models.ensemble import Ensemble
from pubdef_core.models.heads import by_fold
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.models.refusals import RefusingReplies
from pubdef_core.models.replies import Replies
from pubdef_core.provenance import derive_seed
from pubdef_core.study.models import Abstention

FUNCTION_BATCH = 64
REPEATS = 5
"""Answers to one image that must agree for a model to count as deterministic."""
RANDOM = (
    "The model is random: it answers the same image differently from call to call. Its figures are those of "
    "one seeded draw. If that is not meant, look for dropout or noise that stays on in eval mode."
)


def _classes(logits: Tensor) -> Tensor:
    if logits.isnan().any():
        raise PubDefError(
            "The model gives NaN logits, so it cannot be scored. Check its weights and its 'std'."
        )
    return logits.argmax(-1).int()


class Predictor:
    """Any callable from [0, 1] NCHW floats to logits, probabilities, one of either, or labels.

    A module is copied and run in eval mode; any other callable is only called. `example` holds an image or
    more on the device to use, and `usual` is a batch size at which the model is known to work.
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
        self.model, self.example, self.device, self.seed = model, example[:1], example.device, seed
        self.combine = model.combine if isinstance(model, Ensemble) else None
        modules = (
            model.members if isinstance(model, Ensemble) else [model] if isinstance(model, nn.Module) else []
        )
        self.members = [
            InferenceCopy(member, self.example, torch.float32, usual=usual, scores=True) for member in modules
        ]
        self.abstention = abstention
        self._replies = RefusingReplies(abstention) if abstention else Replies()
        self._batcher = Batcher(usual or FUNCTION_BATCH)

    def _answers(self, member: InferenceCopy, x: Tensor) -> Tensor:
        scores = member(x)
        classes = _classes(scores)
        if not self.abstention:
            return classes
        if self.abstention.below and any(way.answer == "labels" for way in member.conventions):
            raise PubDefError(NEEDS_SCORES)
        return answers_of(scores, self.abstention, sigmoids=any(way.sigmoids for way in member.conventions))

    def _rows(self, images: np.ndarray) -> np.ndarray:
        def batches(batcher: Batcher, work: Callable[[Tensor], Any]) -> list[Any]:
            return batcher.map(lambda rows: work(to_float(images[rows], self.device)), len(images))

        if not self.members:
            batcher = Batcher(1) if self.is_alone else self._batcher
            read = batches(batcher, lambda x: self._replies.read(self.model(x), len(x)))
            return self._replies.settle(np.concatenate(read, 1))[None]
        if not self.combine:
            (only,) = self.members
            return torch.cat(batches(only.batcher, lambda x: self._answers(only, x)))[None].cpu().numpy()
        logits = torch.stack([torch.cat(batches(member.batcher, member)) for member in self.members])
        return _classes(torch.cat([logits, self.combine(logits)[None]])).cpu().numpy()

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        """From grey levels to (row, image) classes. An ensemble has a row for each member, then its own."""
        # A random model's draws follow from the images, and so not from the order in which they are scored.
        seed = derive_seed(self.seed, zlib.crc32(np.ascontiguousarray(images[:8]).data))
        with seeded(seed, self.device), exact_float32():
            return self._rows(images)

    @cached_property
    @torch.no_grad()
    def is_random(self) -> bool:
        """It asks the model about the example a few times."""

        def answer() -> np.ndarray:
            if not self.members:
                return self._replies.read(self.model(self.example.clone()), 1)
            return torch.cat([member(self.example)[0] for member in self.members]).cpu().numpy()

        with seeded(0, self.device):
            first, *others = (answer() for _ in range(REPEATS))
        return not all(
            first.shape == other.shape and np.allclose(first, other, 1e-4, 1e-4, equal_nan=True)
            for other in others
        )

    @cached_property
    def is_alone(self) -> bool:
        """Whether it gets one image at a time, because its answers depend on the rest of the batch."""
        if self.members:
            return any(convention.alone for member in self.members for convention in member.conventions)

        def answer(x: Tensor) -> Tensor:
            return torch.from_numpy(self._replies.read(self.model(x), len(x)).T).nan_to_num()

        try:
            return depends_on_batch(answer, self.example, LABEL_PROBES)
        except Exception:  # It may take only its usual batch. Any other fault comes again when it is scored.
            return False

    @property
    def warnings(self) -> list[str]:
        found = {RANDOM: self.is_random, ALONE: self.is_alone}
        return [warning for warning, holds in found.items() if holds]

    def held_out(self, images: np.ndarray) -> np.ndarray:
        """Each image's class, from a head that was not fitted on it."""
        classes = np.empty(len(images), np.int32)
        for rows in by_fold(self.members, images):
            classes[rows] = self(images[rows])[-1]
        return classes

    def first(self, store: ImageStore | AttackStore, limit: int) -> np.ndarray:
        """The classes of the first `limit` images."""
        predicted: list[np.ndarray] = []
        for block in store.blocks:
            if (left := limit - sum(map(len, predicted))) > 0:
                predicted.append(self.held_out(store.read(block)[:left]))
        return np.concatenate(predicted)

    def accuracy(self, store: ImageStore | AttackStore, limit: int) -> float:
        """In percent, on the first `limit` images."""
        return float(100 * np.mean(self.first(store, limit) == store.labels[:limit]))


def example_from(store: ImageStore, device: torch.device, count: int = 1) -> Tensor:
    """The first images of a store at the task's size, to trace and check a model on."""
    _, height, width = store.task.shape
    return to_float(store.read(0)[:count, :, :height, :width].copy(), device)
