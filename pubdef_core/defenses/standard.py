"""Methods that change only the images: corruptions, and Zhou et al.'s Ensemble-AdTrain."""

import torch
from torch import Tensor

from pubdef_core.data.augment import corrupt
from pubdef_core.data.feed import Feed
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.defenses.method import Method, TrainingState


class Corruption(Method):
    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        return super().forward(corrupt(x[:, 0], state.generator)[:, None], targets, state)


class Retrained(Method):
    def feed(self, clean: ImageStore, device: torch.device) -> Feed:
        appended = [AttackStore(stream.store, clean) for stream in self.course.streams]
        return Feed(clean, self.course.recipe.batch_size, device, appended=appended)
