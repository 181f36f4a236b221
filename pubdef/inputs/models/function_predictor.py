"""Predicts classes with a model that is a plain function, and not a module."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pubdef.inputs.models.refusals import RefusingReplies
from pubdef.inputs.models.replies import Replies
from pubdef_core.devices import Batcher
from pubdef_core.models.batches import depends_on_batch
from pubdef_core.models.convention import LABEL_PROBES
from pubdef_core.models.predict import Predictor
from pubdef_core.models.settings import Abstention

BATCH = 64


class FunctionPredictor(Predictor):
    """The function takes [0, 1] NCHW floats, and may answer in any form that `Replies` reads."""

    def __init__(
        self,
        model: Callable[[Tensor], Any],
        example: Tensor,
        seed: int = 0,
        *,
        abstention: Abstention | None = None,
    ) -> None:
        super().__init__(model, example, seed, abstention=abstention)
        self._replies = RefusingReplies(abstention) if abstention else Replies()
        self._batcher = Batcher(BATCH)

    def _networks(self) -> list[nn.Module]:
        return []

    def _ask(self, x: Tensor) -> np.ndarray:
        return self._replies.read(self.model(x), len(x))

    def _rows(self, images: np.ndarray) -> np.ndarray:
        batcher = Batcher(1) if self.is_alone else self._batcher
        replies = self._in_batches(batcher, self._ask, images)
        return self._replies.settle(np.concatenate(replies, 1))[None]

    def _answer_to_example(self) -> np.ndarray:
        return self._ask(self.example.clone())

    @cached_property
    def is_alone(self) -> bool:
        """Whether it must get one image at a time, because its answers depend on the batch."""

        def answer(x: Tensor) -> Tensor:
            return torch.from_numpy(self._ask(x).T).nan_to_num()

        try:
            return depends_on_batch(answer, self.example, LABEL_PROBES)
        except Exception:  # It may take only its usual batch. Any other fault comes again when it is scored.
            return False


def predictor_of(
    model: Callable[[Tensor], Any], example: Tensor, seed: int = 0, *, abstention: Abstention | None = None
) -> Predictor:
    """The predictor that fits the model, which may be a module or a plain function."""
    if isinstance(model, nn.Module):
        return Predictor(model, example, seed, abstention=abstention)
    return FunctionPredictor(model, example, seed, abstention=abstention)
