"""What a defense is to the training loop: a loss on a batch, and a score on validation data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef_core.data.augment import corrupt
from pubdef_core.data.feed import Feed
from pubdef_core.data.stores import AttackStore, ImageStore
from pubdef_core.defenses.config import TrainingConfig
from pubdef_core.models.predict import Predictor, example_from


@dataclass
class TrainingState:
    """Where training stands."""

    progress: float
    """From 0 to 1."""
    generator: torch.Generator
    """For this process's random choices in this epoch."""
    epoch_seed: int
    """The same in every process."""


def cross_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    """One for each image. `targets` are class probabilities, which CutMix makes fractional."""
    return F.cross_entropy(logits.float(), targets, reduction="none")


def joint_logits(model: nn.Module, versions: Sequence[Tensor]) -> Tensor:
    """(version, image, class). The versions of a batch share one pass, and so their batch norm statistics."""
    images = torch.cat(list(versions)).contiguous(memory_format=torch.channels_last)
    return model(images).unflatten(0, (len(versions), -1))


def mean_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean loss on each version, from `joint_logits`."""
    losses = cross_entropies(logits.flatten(0, 1), targets.repeat(len(logits), 1))
    return losses.view(len(logits), -1).mean(1)


class Method(nn.Module):
    """Normal training, and the base of every other method. Only `model` is saved."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        super().__init__()
        self.model = model
        self.config = config

    def feed(self, clean: ImageStore, device: torch.device, **options: Any) -> Feed:
        """The batches. A method that needs more than clean images passes `Feed`'s options on to this."""
        recipe = self.config.recipe
        return Feed(clean, recipe.batch_size, device, balanced=bool(recipe.balanced), **options)

    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        """The loss. `x` is (image, version, C, H, W) in [0, 1], and version 0 is clean.

        `targets` is (image, version, class).
        """
        return cross_entropies(self.model(x[:, 0]), targets[:, 0]).mean()

    def validate(self, validation: ImageStore, device: torch.device) -> dict[str, float]:
        """Accuracies in percent. The checkpoint with the highest `score` is kept."""
        predictor = Predictor(self.model, example_from(validation, device))
        clean = predictor.accuracy(validation, self.config.validation_images)
        attacked = self.attacked_accuracies(predictor, validation)
        if not attacked:
            return {"clean": clean, "score": clean}
        robust = self.summarise(attacked)
        return {"clean": clean, "attacked": robust, "score": (clean + robust) / 2}

    def attacked_accuracies(self, predictor: Predictor, validation: ImageStore) -> Sequence[float]:
        return []

    def summarise(self, accuracies: Sequence[float]) -> float:
        return min(accuracies)


class Corruption(Method):
    def forward(self, x: Tensor, targets: Tensor, state: TrainingState) -> Tensor:
        return super().forward(corrupt(x[:, 0], state.generator)[:, None], targets, state)


class Retrained(Method):
    """Zhou et al.'s Ensemble-AdTrain: stored attacks join the training images."""

    def feed(self, clean: ImageStore, device: torch.device, **options: Any) -> Feed:
        appended = [AttackStore(attack.store, clean) for attack in self.config.stored_attacks]
        return super().feed(clean, device, appended=appended, **options)
